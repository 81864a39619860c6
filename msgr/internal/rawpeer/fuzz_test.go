package rawpeer

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/sim"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// A step is one message. A script is a run of them, which a fuzzer can vary byte by byte.
type step struct {
	kind wire.Kind
	// call picks the TID, and what is the message's type, or its signal.
	call, what uint8
	// size picks the data's size, and amount what a signal or a status says.
	size, amount uint8
	how          manner
}

const stepSize = 6

// A manner is a set of ways to send a step.
type manner uint8

const (
	bundled manner = 1 << iota
	fragmented
	timed
	// interrupted has the victim give up its calls while the message is part-way there.
	interrupted
	// unfinished leaves out the last fragment.
	unfinished
	// garbled cuts the front short.
	garbled
	// nested sends a call at the deepest level.
	nested
	// late lets time pass first.
	late
)

func encode(steps ...step) (script []byte) {
	for _, s := range steps {
		script = append(script, byte(s.kind), s.call, s.what, s.size, s.amount, byte(s.how))
	}
	return script
}

func (s step) header() wire.Header {
	h := wire.Header{Kind: s.kind, TID: wire.FirstCallTID + uint64(s.call%8), Type: uint16(s.what % 8), Priority: 127}
	if s.kind.Base() == wire.KindOpen {
		h.Window = wire.FirstWindow(s.amount % 16)
	}
	if s.how&nested != 0 {
		h.Level = wire.LevelOf(wire.Deepest, 0)
	}
	if s.how&timed != 0 {
		h.Timeout = wire.TimeoutOf(time.Duration(s.amount) * time.Millisecond)
	}
	return h
}

func (s step) payload() (p sim.Payload) {
	sizes := [...]int{0, 1, 500, 3000, 20_000, 64 << 10, placeSize, placeSize + 1}
	p[2] = make([]byte, sizes[int(s.size)%len(sizes)])
	switch {
	case s.kind.IsSignal():
		p[0] = wire.Load{Bytes: 1 << (s.amount % 64), Messages: 1 << (s.amount / 4)}.Append(nil)
	case s.kind.Base() == wire.KindError:
		p[1] = []byte{s.amount, s.what}
	}
	if s.kind.HasMetadata() {
		p[0] = wire.AppendMetadata(nil, map[string][]string{"k": {string(make([]byte, 16*int(s.amount)))}})
	}
	if s.how&garbled != 0 {
		p[0] = p[0][:len(p[0])/2]
	}
	return p
}

func (s step) play(v *victim, p *peer) {
	if s.how&late != 0 {
		time.Sleep(100 * time.Millisecond)
	}
	h, payload := s.header(), s.payload()
	if !h.Kind.InCall() {
		p.note(wire.Note{Op: wire.OpAsk, Level: h.Level, Bytes: uint64(payload.Size())})
	}
	h.Seq = p.seq + 1
	start, last := []byte(nil), sim.Message(h, payload)
	switch {
	case s.how&bundled != 0 && payload.Size() <= wire.MaxBundled:
		last = sim.Bundle(h, payload)
	case s.how&fragmented != 0 && payload.Size() > 0:
		start, last = fragments(h, payload)
		if s.how&unfinished != 0 {
			p.send(start)
			return
		}
	}
	p.seq++
	all := slices.Concat(start, last)
	cut := len(all) * int(s.amount) / 256
	p.send(all[:cut])
	if s.how&interrupted != 0 {
		v.giveUp()
	}
	p.send(all[cut:])
}

func play(v *victim, p *peer, script []byte) {
	const maxSteps = 64
	for b := range slices.Chunk(script[:min(len(script)/stepSize, maxSteps)*stepSize], stepSize) {
		step{wire.Kind(b[0]) & (wire.WithMetadata | 0xf), b[1], b[2], b[3], b[4], manner(b[5])}.play(v, p)
	}
}

func signal(kind wire.Kind, call uint8, what wire.Signal) step {
	return step{kind: kind, call: call, what: uint8(what), amount: 17, how: bundled}
}

// polite does all that a messenger may, and no more.
var polite = encode(
	step{kind: wire.KindRequest | wire.WithMetadata, call: 1, what: typeFast, size: 2},
	step{kind: wire.KindRequest, call: 2, what: typeWaiting, amount: 60, how: timed | bundled},
	step{kind: wire.KindRequest, call: 3, what: typeWaiting, how: nested},
	signal(wire.KindCallerSignal, 3, wire.SignalCancel),
	step{kind: wire.KindOpen, call: 4, what: typeConcurrent, amount: 1, how: late},
	step{kind: wire.KindCallerData, call: 4, size: 4, how: fragmented},
	signal(wire.KindCallerSignal, 4, wire.SignalEnd),
	step{kind: wire.KindReply | wire.WithMetadata, call: callWithInto, size: 6, amount: 200, how: fragmented},
	signal(wire.KindHandlerSignal, streamWithReadInto, wire.SignalGrant),
	step{kind: wire.KindHandlerData, call: streamWithReadInto, size: 6, amount: 128},
	step{kind: wire.KindReply, call: streamWithReadInto},
	signal(wire.KindHandlerSignal, streamWithReceive, wire.SignalGrant),
	signal(wire.KindHandlerSignal, streamWithReceive, wire.SignalAsk),
	step{kind: wire.KindHandlerData | wire.WithMetadata, call: streamWithReceive, size: 3},
	step{kind: wire.KindReply, call: streamWithReceive, how: bundled},
)

// If this fails, the fuzzer no longer gets past the victim's first checks.
func TestThePeerIsUnderstood(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v, p := meet(t, false)
		play(v, p, polite)
		assert.NoError(t, v.conn.Err())
		assert.EqualValues(t, 4, v.served.Load())
		assert.EqualValues(t, 3, v.answered.Load())
		v.part(p)
	})
}

// Whatever the peer sends, nothing may panic, hang or leak.
func FuzzCalls(f *testing.F) {
	for _, asCeph := range []bool{false, true} {
		f.Add(asCeph, polite)
		for kind := range wire.KindHandlerSignal + 2 {
			for call := range uint8(streamWithReceive) {
				again := step{kind: kind, call: call + 1, what: typeWaiting, size: 4, amount: 128}
				f.Add(asCeph, encode(again, again, signal(wire.KindCallerSignal, 7, wire.SignalCancel)))
			}
		}
	}
	for amount := uint8(10); amount < 200; amount += 60 {
		f.Add(false, encode(step{kind: wire.KindReply | wire.WithMetadata, call: callWithInto, size: 5, amount: amount, how: fragmented | interrupted}))
		f.Add(false, encode(
			step{kind: wire.KindReply, call: callWithInto, size: 5, how: fragmented | unfinished},
			step{kind: wire.KindHandlerData, call: streamWithReadInto, size: 5, amount: amount, how: interrupted},
			step{kind: wire.KindError | wire.WithMetadata, call: streamWithReceive, how: garbled}))
	}
	f.Fuzz(func(t *testing.T, asCeph bool, script []byte) {
		synctest.Test(t, func(t *testing.T) {
			v, p := meet(t, asCeph)
			play(v, p, script)
			v.part(p)
		})
	})
}
