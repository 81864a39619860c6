package stream

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath/internal/frame"
)

// A bareEnd is a stream whose link and driver do as little as they can.
type bareEnd struct {
	Link
	stream *Stream
	path   *Path
	peer   *bareEnd
	inbox  chunkpool.List
	got    chunkpool.List
}

func (e *bareEnd) Now() time.Duration        { return 0 }
func (e *bareEnd) Wake()                     {}
func (e *bareEnd) Delay()                    {}
func (e *bareEnd) Rouse()                    {}
func (e *bareEnd) Stalled(frame.Slot, bool)  {}
func (e *bareEnd) Dropped(frame.Slot, error) {}

func (e *bareEnd) Write(src *chunkpool.List) error {
	move(src, &e.peer.inbox, src.Len())
	return nil
}

func (e *bareEnd) ReadInto(dst *chunkpool.List) error {
	if e.inbox.Len() == 0 {
		return msgr.ErrWouldBlock
	}
	move(&e.inbox, dst, e.inbox.Len())
	return nil
}

// echo reads what has arrived, and writes it back.
func (e *bareEnd) echo() error {
	e.path.Arrived()
	defer e.path.Settle()
	if err := e.stream.ReadInto(&e.got); err != nil {
		return err
	}
	return e.stream.Write(&e.got)
}

// roundTripper returns a function that bounces size bytes between two streams.
func roundTripper(tb testing.TB, size int) func() {
	pool, err := chunkpool.New(chunkpool.Config{})
	require.NoError(tb, err)
	cache := pool.NewCache()
	memory := Memory{Cache: cache, Headers: cache.NewWriter(HeaderChunk), Quota: &Quota{}}
	a, b := &bareEnd{}, &bareEnd{}
	a.peer, b.peer = b, a
	for _, e := range []*bareEnd{a, b} {
		e.stream = New(Config{Window: 16 * mib, Heartbeat: time.Second}, e, memory)
		e.path = e.stream.Join(0, e, nil)
		e.stream.Flush()
		tb.Cleanup(func() {
			e.stream.Fail(errCut)
			e.inbox.Reset()
			memory.Headers.Release()
			if e == a {
				require.NoError(tb, pool.Close())
			}
		})
	}
	require.Same(tb, msgr.ErrWouldBlock, a.echo())
	a.got.Append(chunkpool.Lend(content(0, size), nil))
	require.NoError(tb, a.stream.Write(&a.got))
	return func() {
		if b.echo() != nil || a.echo() != nil {
			tb.Fatal("the echo stopped")
		}
	}
}

func TestRoundTripAllocatesNothing(t *testing.T) {
	for _, size := range []int{64, 64 * kib} {
		roundTrip := roundTripper(t, size)
		for range 1000 {
			roundTrip()
		}
		require.Zero(t, testing.AllocsPerRun(1000, roundTrip))
	}
}

// BenchmarkRoundTrip is what multipath adds to a small request and its reply.
func BenchmarkRoundTrip(b *testing.B) {
	roundTrip := roundTripper(b, 150)
	for b.Loop() {
		roundTrip()
	}
}
