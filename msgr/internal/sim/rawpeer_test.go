package sim_test

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/sim"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// A rawPeer has taken the place of a node whose lossless session with the victim has just opened. It
// sends what it is told to, and drops what it receives.
type rawPeer struct {
	*sim.World
	sim.Indifferent
	victim *sim.Conn
	end    *sim.End
	// last is the victim's last message, and received its number.
	last     wire.Header
	received wire.Seq
	fault    error
}

func newRawPeer(t *testing.T, asCeph bool) *rawPeer {
	pool, err := chunkpool.New(chunkpool.Config{})
	require.NoError(t, err)
	p := &rawPeer{}
	p.World = sim.NewWorld(rand.New(rand.NewPCG(1, 1)), pool.NewCache(), p)
	a, b := p.AddNode("a", proto.Policy{}), p.AddNode("b", proto.Policy{Server: true, Standby: true})
	a.Config.AsCeph = asCeph
	a.Connect(b)
	for i := 0; i >= 0; i = slices.IndexFunc(p.Ends, (*sim.End).Pending) {
		p.Ends[i].Step(len(p.Ends[i].Inbound))
	}
	p.victim, p.end = b.Conns[0], p.Ends[1]
	p.end.Peer().Cut(0, false)
	t.Cleanup(func() {
		p.Close()
		for _, budget := range b.Ledger {
			assert.Zero(t, budget.Used())
		}
		assert.NoError(t, pool.Close())
	})
	return p
}

func (p *rawPeer) Event(c *sim.Conn, event proto.Event) {
	if c == p.victim {
		p.fault = cmp.Or(p.fault, event.Err)
	}
}

func (p *rawPeer) Received(_ *sim.Conn, m *proto.Incoming) {
	p.last, p.received = m.Header, m.Header.Seq
}

func (p *rawPeer) send(frames ...[]byte) {
	for p.end.Inbound = append(p.end.Inbound, slices.Concat(frames...)...); p.end.Pending(); {
		p.end.Step(len(p.end.Inbound))
	}
}

func fragment(of wire.Header, size int) []byte {
	h := wire.TransferOf(&of).Fragment()
	h.Seq = of.Seq
	return sim.Message(h, sim.Payload{2: zeros[:size]})
}

func TestABadFrameEndsItsSocketWithTheReason(t *testing.T) {
	oneWay, reply := wire.Header{Seq: 1}, wire.Header{Seq: 1, Kind: wire.KindReply}
	note := func(op wire.Op, bytes uint64) []byte { return sim.Notes(wire.Note{Op: op, Bytes: bytes}) }
	var tooManyMessages, tooManyTransfers [][]byte
	for i := range room.Standing.Messages + 1 {
		tooManyMessages = append(tooManyMessages, sim.Bundle(wire.Header{Seq: wire.Seq(i + 1)}, sim.Payload{}))
	}
	for tid := range uint64(3000) {
		tooManyTransfers = append(tooManyTransfers, sim.Begin(wire.Header{Kind: wire.KindReply, TID: tid}, wire.Lens{1}))
	}
	for _, c := range []struct {
		want   string
		frames [][]byte
	}{
		{"no credit", tooManyMessages},
		{"no credit", [][]byte{sim.Message(oneWay, sim.Payload{zeros[:room.Standing.Bytes+1]})}},
		{"no credit", [][]byte{sim.Begin(oneWay, wire.Lens{mib})}},
		{"unknown kind 77", [][]byte{sim.Bundle(wire.Header{Seq: 1, Kind: 77}, sim.Payload{})}},
		{"at level 15", [][]byte{sim.Begin(wire.Header{Level: 15}, wire.Lens{1})}},
		{"message 2 follows message 0", [][]byte{sim.Bundle(wire.Header{Seq: 2}, sim.Payload{})}},
		{"message 0 follows message 0", [][]byte{sim.Begin(reply, wire.Lens{1}), fragment(wire.Header{Kind: wire.KindReply}, 1)}},
		{"fits no message", [][]byte{fragment(reply, 1)}},
		{"fits no message", [][]byte{sim.Begin(reply, wire.Lens{5000}), fragment(reply, 5001)}},
		{"begins a message that is empty", [][]byte{sim.Begin(reply, wire.Lens{})}},
		{"has begun already", [][]byte{sim.Begin(reply, wire.Lens{1}), sim.Begin(reply, wire.Lens{1})}},
		{"one too many", tooManyTransfers},
		{"too large", [][]byte{sim.Begin(reply, wire.Lens{math.MaxUint32, 2, 0})}},
		{"too large", [][]byte{note(wire.OpAsk, 1<<40)}},
		{"promises room", [][]byte{note(wire.OpGrant, 1<<60)}},
		{"never promised", [][]byte{note(wire.OpReturn, mib)}},
		{"echoes a mark", [][]byte{note(wire.OpEcho, 7)}},
		{"acknowledges message 1", [][]byte{note(wire.OpAck, 1)}},
		{"acknowledges message 1", [][]byte{sim.Control(&wire.Goodbye{Ack: 1})}},
		{"note of type 99", [][]byte{note(99, 0)}},
		{"unexpected HELLO", [][]byte{sim.Control(&wire.Hello{})}},
	} {
		t.Run(c.want, func(t *testing.T) {
			p := newRawPeer(t, false)
			p.send(c.frames...)
			require.ErrorContains(t, p.fault, c.want)
		})
	}
}

func TestATransferThatStopsIsGivenUp(t *testing.T) {
	p := newRawPeer(t, false)
	p.send(sim.Begin(wire.Header{Kind: wire.KindReply}, wire.Lens{mib}))
	for p.fault == nil && p.Now < time.Minute {
		p.send(sim.Notes(wire.Note{Op: wire.OpAck}))
		p.Advance(time.Second)
	}
	require.ErrorContains(t, p.fault, "stalled in a payload")
	assert.LessOrEqual(t, p.Now, p.victim.Node.Config.Liveness)
}

// Errors need no room of their sender's, so nothing else bounds them.
func TestAPeerThatLeavesItsAnswersGetsNoMoreRoom(t *testing.T) {
	p := newRawPeer(t, false)
	for p.fault == nil && p.received < 5000 {
		p.send(sim.Bundle(wire.Header{Seq: p.received + 1, Kind: wire.KindRequest, TID: 7}, sim.Payload{}))
		p.victim.Send(wire.Header{Kind: wire.KindError, TID: 7}, nil, nil, nil)
		p.victim.Release(sim.All)
	}
	require.ErrorContains(t, p.fault, "no credit")
	assert.Less(t, int(p.received), 2*p.victim.Node.Config.MaxAnswers)
}

func TestHugeNumbersOfUnreadSignalsEndTheSocket(t *testing.T) {
	if testenv.Race() {
		t.Skip("it takes half a million messages")
	}
	p := newRawPeer(t, false)
	signals := make([]*proto.Envelope, 1<<12)
	for p.fault == nil && p.received < 200 {
		for i := range signals {
			signals[i] = proto.NewEnvelope()
			signals[i].Header = wire.Header{Kind: wire.KindHandlerSignal, Type: uint16(wire.SignalGrant)}
		}
		p.victim.Queue(signals...)
		p.send(sim.Bundle(wire.Header{Seq: p.received + 1, Kind: wire.KindCallerSignal}, sim.Payload{}))
	}
	require.ErrorContains(t, p.fault, "signals unread")
}

// Ceph's bytes for kind and level mean nothing, and the aborted frame's room must not stand for the next.
func TestAnAbortedFrameLeavesNothingBehind(t *testing.T) {
	p := newRawPeer(t, true)
	large := sim.Payload{2: zeros[:5000]}
	p.send(sim.Aborted(sim.Message(wire.Header{Seq: 1}, large)), sim.Message(wire.Header{Seq: 1, TID: wire.FirstCallTID + 1}, large))
	assert.Equal(t, wire.KindReply, p.last.Kind)
	p.send(sim.Aborted(sim.Message(wire.Header{Seq: 2}, large)), sim.Message(wire.Header{Seq: 2, Kind: wire.KindOpen, Level: 15}, large))
	assert.Equal(t, wire.Header{Seq: 2}, p.last)
	require.NoError(t, p.fault)
}
