package sim_test

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/sim"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// FuzzLink puts a frame, with true checksums on its start, or else raw bytes, in
// the way of a real exchange at any point. Nothing may panic, spin or leak.
func FuzzLink(f *testing.F) {
	header, part := make([]byte, wire.HeaderSize), make([]byte, wire.HeaderSize)
	(&wire.Header{Seq: 1, Kind: wire.KindRequest}).Put(header)
	bundle := append(wire.StartBundle(nil, 1, 0), make([]byte, 3*wire.RecordHeaderSize)...)
	notes := wire.Note{Op: wire.OpAsk, Bytes: 100_000}.Append(wire.Note{Op: wire.OpGrant, Bytes: 1, Messages: 1}.Append(nil))
	begin := (&wire.Begin{Lens: [...]uint32{10, 0, 2000}}).Append(nil)
	new(wire.TransferID{}.Fragment()).Put(part)
	for after := range uint8(24) {
		f.Add(after, byte(wire.TagMessage), uint32(2000), header, make([]byte, 2013))
		f.Add(after, byte(wire.TagBundle), uint32(0), bundle, []byte{})
		f.Add(after, byte(wire.TagNotes), uint32(0), notes, []byte{})
		f.Add(after, byte(wire.TagBegin), uint32(0), begin, append(sim.FrameStart(wire.TagMessage, part, wire.Lens{2: 1500}), make([]byte, 1513)...))
		f.Add(after, byte(wire.TagReset), uint32(0), []byte{1}, []byte{})
		f.Add(after, byte(0), uint32(0), []byte{}, []byte("ceph v2\n\x10\x00"))
	}
	pool, err := chunkpool.New(chunkpool.Config{})
	require.NoError(f, err)
	defer pool.Close()
	cache := pool.NewCache()

	f.Fuzz(func(t *testing.T, after, tag byte, dataLen uint32, first, rest []byte) {
		w := sim.NewWorld(rand.New(rand.NewPCG(1, 1)), cache, sim.Indifferent{})
		a, b := w.AddNode("a", proto.Policy{}), w.AddNode("b", proto.Policy{})
		a.Connect(b).Send(wire.Header{}, nil, nil, make([]byte, 1500))
		injected := rest
		if tag != 0 {
			injected = append(sim.FrameStart(wire.Tag(tag), first, wire.Lens{2: dataLen}), rest...)
		}

		for step := 0; w.Now < time.Minute; step++ {
			require.Less(t, step, 10_000, "the network never falls quiet")
			if step == int(after) && len(w.Ends) > 0 {
				target := w.Ends[len(first)%len(w.Ends)]
				target.Inbound = append(target.Inbound, injected...)
			}
			if i := slices.IndexFunc(w.Ends, (*sim.End).Pending); i >= 0 {
				w.Ends[i].Step(1 + len(w.Ends[i].Inbound))
			} else {
				w.Advance(time.Minute)
			}
		}
		w.Close()
		require.Zero(t, pool.Stats().InUseChunks)
	})
}

// FuzzOpenSession plays a peer whose frames are well formed, and say anything. Each four bytes of the
// script are one frame, or one thing that the application does.
func FuzzOpenSession(f *testing.F) {
	for action := range uint8(actions) {
		for kind := range uint8(wire.KindHandlerSignal + 1) {
			script := []byte{1, byte(wire.OpAsk), 0, 5, 2, kind, 0, 5, 3, kind, 0, 3, action, kind, 0, 3, 3, kind, 0, 4, 0, kind, 0, 3}
			f.Add(false, script)
			f.Add(true, script[12:])
		}
	}
	f.Fuzz(func(t *testing.T, asCeph bool, script []byte) {
		p := newRawPeer(t, asCeph)
		for b := range slices.Chunk(script[:min(len(script)/4, 64)*4], 4) {
			if p.fault != nil {
				break
			}
			p.act(b[0], b[1], b[2], b[3])
		}
	})
}

const actions = 10

func (p *rawPeer) act(action, kind, level, size uint8) {
	sizes := [...]int{0, 1, 500, 5000, 65_000, 70_000, 1<<20 + 1}
	n := sizes[int(size)%len(sizes)]
	h := wire.Header{Seq: p.received + 1, Kind: wire.Kind(kind), Level: wire.Level(level & 0xf), TID: wire.FirstCallTID + uint64(level>>6), Priority: 127}
	front := int(size>>7) * min(n, 10)
	body := sim.Payload{zeros[:front], nil, zeros[:min(n-front, mib)]}
	switch action % actions {
	case 0:
		p.send(sim.Message(h, body))
	case 1:
		p.send(sim.Notes(wire.Note{Op: wire.Op(kind), Level: h.Level, Bytes: uint64(n), Messages: uint32(level >> 4)}))
	case 2:
		p.send(sim.Begin(h, wire.Lens{uint32(front), 0, uint32(n - front)}))
	case 3:
		p.send(fragment(h, len(body[2])))
	case 4:
		p.send(sim.Bundle(h, sim.Payload{zeros[:min(n, 2000)]}))
	case 5:
		p.send(sim.Aborted(sim.Message(h, sim.Payload{zeros[:1], nil, body[2]})))
	case 6:
		p.victim.Calling = !p.victim.Calling
		p.victim.Release(sim.All)
	case 7:
		if h.Kind.InCall() {
			p.victim.GiveUp(wire.TransferOf(&h))
		}
	case 8:
		if h.Level %= wire.Levels; h.Kind.Known() {
			p.victim.Send(h, body[0], nil, body[2])
		}
	default:
		p.Advance(time.Duration(n) * time.Millisecond)
	}
}
