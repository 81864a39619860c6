package sim_test

import (
	"encoding/binary"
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

type indifferent struct{}

func (indifferent) Event(*sim.Conn, proto.Event)        {}
func (indifferent) Received(*sim.Conn, *proto.Incoming) {}
func (indifferent) Finished(*sim.Conn, *proto.Envelope) {}

// FuzzLink puts a frame, with true checksums on its start, or else raw bytes, in
// the way of a real exchange at any point. Nothing may panic, spin or leak.
func FuzzLink(f *testing.F) {
	header, fragment := make([]byte, wire.HeaderSize), make([]byte, wire.HeaderSize)
	(&wire.Header{Seq: 1, Kind: wire.KindRequest}).Put(header)
	bundle := append(wire.StartBundle(nil, 1, 0), make([]byte, 3*wire.RecordHeaderSize)...)
	notes := wire.Note{Op: wire.OpAsk, Bytes: 100_000}.Append(wire.Note{Op: wire.OpGrant, Bytes: 1, Messages: 1}.Append(nil))
	begin := (&wire.Begin{Lens: [...]uint32{10, 0, 2000}}).Append(nil)
	new(wire.TransferID{}.Fragment()).Put(fragment)
	for after := range uint8(24) {
		f.Add(after, byte(wire.TagMessage), uint32(2000), header, make([]byte, 2013))
		f.Add(after, byte(wire.TagBundle), uint32(0), bundle, []byte{})
		f.Add(after, byte(wire.TagNotes), uint32(0), notes, []byte{})
		f.Add(after, byte(wire.TagBegin), uint32(0), begin, append(frameStart(wire.TagMessage, 1500, fragment), make([]byte, 1513)...))
		f.Add(after, byte(wire.TagReset), uint32(0), []byte{1}, []byte{})
		f.Add(after, byte(0), uint32(0), []byte{}, []byte("ceph v2\n\x10\x00"))
	}
	pool, err := chunkpool.New(chunkpool.Config{})
	require.NoError(f, err)
	defer pool.Close()
	cache := pool.NewCache()

	f.Fuzz(func(t *testing.T, after, tag byte, dataLen uint32, first, rest []byte) {
		w := sim.NewWorld(rand.New(rand.NewPCG(1, 1)), cache, indifferent{})
		a, b := w.AddNode("a", proto.Policy{}), w.AddNode("b", proto.Policy{})
		a.Connect(b).Send(wire.Header{}, nil, nil, make([]byte, 1500))
		injected := append(frameStart(wire.Tag(tag), dataLen, first), rest...)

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

func frameStart(tag wire.Tag, dataLen uint32, first []byte) []byte {
	if tag == 0 {
		return nil
	}
	b := make([]byte, wire.PreambleSize)
	(&wire.Preamble{Tag: tag, Lens: [...]uint32{uint32(len(first)), 0, 0, dataLen}}).Put(b)
	if len(first) == 0 {
		return b
	}
	return binary.LittleEndian.AppendUint32(append(b, first...), uint32(wire.Sum(first)))
}
