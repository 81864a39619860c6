package proto

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/klauspost/compress/s2"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// These tests hold each of the protocol's fast paths equal to the general one beside it.

const testBulkSize = 2000

func testWorkspace(t *testing.T) *Workspace {
	pool, err := chunkpool.New(chunkpool.Config{Debug: true})
	require.NoError(t, err)
	work := NewWorkspace(pool.NewCache())
	t.Cleanup(func() { _ = pool.Close() })
	return work
}

func testEncoder(work *Workspace, noChecksum bool) *encoder {
	return &encoder{output: output{work: work, bulkSize: testBulkSize}, noChecksum: noChecksum}
}

func (e *encoder) take() []byte {
	for e.midFrame() {
		e.continueTail()
	}
	e.end()
	b := make([]byte, e.out.Len())
	e.out.Drain(b)
	return b
}

func randomBytes(r *rand.Rand, n int) []byte {
	b := make([]byte, n)
	for i := range b {
		b[i] = byte(r.Uint32())
	}
	return b
}

// randomMessage has one of few shapes, since the fast paths are for a shape that repeats.
func randomMessage(r *rand.Rand, last *Envelope) *Envelope {
	e := NewEnvelope()
	e.Header = wire.Header{Seq: wire.Seq(r.Uint64()), TID: r.Uint64(), Type: uint16(r.Uint32()), Priority: 127, Version: uint16(r.Uint32())}
	for i := range e.Lens {
		e.Lens[i] = []uint32{0, 0, 1, 100, 1500}[r.IntN(5)]
	}
	if last != nil && r.IntN(2) == 0 {
		e.Lens = last.Lens
	}
	payload := randomBytes(r, e.Size())
	head := r.IntN(len(payload) + 1)
	if r.IntN(2) == 0 {
		head = len(payload)
	}
	e.Head = payload[:head]
	e.Tail.Append(chunkpool.Lend(payload[head:], nil))
	return e
}

func TestTheOnePassEncodersWriteWhatTheGeneralOneDoes(t *testing.T) {
	r, work := testenv.Rand(t), testWorkspace(t)
	for _, noChecksum := range []bool{false, true} {
		fast, general := testEncoder(work, noChecksum), testEncoder(work, noChecksum)
		var m *Envelope
		for range 2000 {
			if m = randomMessage(r, m); r.IntN(4) > 0 {
				fast.message(m)
				got := fast.take()
				general.anyMessage(m)
				require.Equal(t, general.take(), got)
				continue
			}
			segment := randomBytes(r, 40+r.IntN(2))
			fast.bundle(segment)
			got := fast.take()
			general.control(wire.TagBundle, segment)
			require.Equal(t, general.take(), got)
		}
	}
}

func decodeFrame(d *decoder, frame []byte) (ok bool) {
	d.input.in = frame
	for {
		result, err := d.next()
		if result != decodedNeed {
			return err == nil && result == decodedFrame
		}
		d.provide(chunkpool.Lend(make([]byte, d.need), nil))
	}
}

func TestTheWholeFrameDecoderAgreesWithTheGeneralOne(t *testing.T) {
	r, work := testenv.Rand(t), testWorkspace(t)
	e, taken := testEncoder(work, false), 0
	var m *Envelope
	for range 4000 {
		m = randomMessage(r, m)
		isBundle := r.IntN(4) == 0
		if isBundle {
			e.bundle(randomBytes(r, 1+r.IntN(100)))
		} else {
			e.message(m)
		}
		frame := e.take()
		fast, general := &decoder{work: work, bulkSize: testBulkSize, maxMessage: 1 << 20}, &decoder{work: work, bulkSize: testBulkSize, maxMessage: 1 << 20}
		require.True(t, decodeFrame(fast, frame)) // Now it knows the preamble.
		damaged := r.IntN(2) == 0
		if damaged {
			frame = slices.Clone(frame)
			frame[r.IntN(len(frame))] ^= 1 << r.IntN(8)
		}
		if fast.takeWhole(frame) == 0 {
			require.True(t, damaged || fast.wholeSize == 0)
			continue
		}
		// The sum of an empty segment guards nothing, and only the general decoder looks at it.
		if !decodeFrame(general, frame) {
			require.True(t, damaged)
			for i, segment := range m.Segments(nil) {
				require.Equal(t, string(segment), string(fast.message.Segments[i]))
			}
			continue
		}
		taken++
		if isBundle {
			require.Equal(t, general.control, fast.control)
			continue
		}
		require.Equal(t, general.message.Header, fast.message.Header)
		for i, segment := range general.message.Segments {
			require.Equal(t, string(segment), string(fast.message.Segments[i]))
		}
	}
	require.Greater(t, taken, 500)
}

func TestMessagesLeaveAFlowAsTheyWouldLeaveTheFreshQueue(t *testing.T) {
	r, work := testenv.Rand(t), testWorkspace(t)
	ledger := room.NewLedger(room.Load{Bytes: 1 << 30, Messages: 1 << 20}, &room.Overdraft{})
	config := &Config{MaxMessage: 1 << 20, BulkSize: testBulkSize, Ledger: func(wire.EntityType) *room.Ledger { return ledger }}
	written := func(seed uint64, sorted bool) []byte {
		r, s := rand.New(rand.NewPCG(seed, 0)), NewSession(config, work, 0, &room.Intake{}, nil)
		s.OpenToSelf(0, wire.Addr{})
		require.NoError(t, s.receiveNotes(0, wire.Note{Op: wire.OpGrant, Bytes: 1 << 20, Messages: 20}.Append(nil)))
		var messages Envelopes
		for range 20 {
			messages.Push(&randomMessage(r, nil).Node)
		}
		s.Sender.Queue(0, &messages, sorted)
		s.link.Fill(0)
		require.True(t, s.Sender.Idle())
		return s.link.enc.take()
	}
	for range 50 {
		seed := r.Uint64()
		require.Equal(t, written(seed, true), written(seed, false))
	}
}

type s2Codec struct{}

func (s2Codec) Compress(dst, src []byte) []byte     { return append(dst, s2.Encode(nil, src)...) }
func (s2Codec) ExpandedLen(src []byte) (int, error) { return s2.DecodedLen(src) }
func (s2Codec) Expand(dst, src []byte) error        { _, err := s2.Decode(dst, src); return err }

// A heartbeat shrinks the decoder, and may come at any point.
func TestShrinkingTheDecoderAtAnyPointChangesNoMessage(t *testing.T) {
	r, work := testenv.Rand(t), testWorkspace(t)
	compressor := &Compressor{Method: 1, Codec: s2Codec{}}
	e, d := testEncoder(work, false), &decoder{work: work, compressor: compressor, bulkSize: testBulkSize, maxMessage: 1 << 20}
	e.compressor = compressor
	for range 500 {
		e.bundle(make([]byte, 2*keptCapacity))
		require.True(t, decodeFrame(d, e.take()))
		m := NewEnvelope()
		m.Head, m.Lens[2] = slices.Repeat(randomBytes(r, 10), 500), 5000
		e.message(m)
		for frame, result := e.take(), decodedNothing; result != decodedFrame; {
			if len(d.input.in) == 0 {
				n := r.IntN(len(frame) + 1)
				d.input.in, frame = frame[:n], frame[n:]
			}
			d.shrink()
			if result == decodedNeed {
				d.provide(chunkpool.Lend(make([]byte, d.need), nil))
				d.shrink()
			}
			var err error
			result, err = d.next()
			require.NoError(t, err)
		}
		require.Equal(t, m.Head, d.message.Segments[2])
		d.release()
	}
}
