//go:build linux

package rdma

import (
	"testing"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// A bouncer answers each payload that it reads with one of its own.
type bouncer struct {
	socket  msgr.ConnectedSocket
	payload chunkpool.Buf
	in, out chunkpool.List
	left    int // round trips, at the end that counts them
	done    chan error
}

func (b *bouncer) Connected(err error) { b.done <- err }
func (b *bouncer) Writable()           { _ = b.socket.Write(&b.out) }

func (b *bouncer) Readable() {
	if _ = b.socket.ReadInto(&b.in); b.in.Len() < b.payload.Len() {
		return
	}
	b.in.Reset()
	if b.left--; b.left == 0 {
		b.done <- nil
	} else {
		b.send()
	}
}

func (b *bouncer) send() {
	b.out.AppendShared(b.payload)
	b.Writable()
}

// newRally returns a function that makes n round trips of size bytes each way,
// between two loops.
func newRally(tb testing.TB, r rally) func(n int) {
	var ends [2]*bouncer
	var addr string
	for i := range ends {
		pool, err := chunkpool.New(chunkpool.Config{})
		require.NoError(tb, err)
		loops, err := eventloop.NewGroup(1, eventloop.Config{})
		require.NoError(tb, err)
		network, err := r.stack.Open(msgr.Host{Loops: loops, Pool: pool, Logger: zerolog.Nop()})
		require.NoError(tb, err)
		b, loop := &bouncer{done: make(chan error, 1)}, loops.Pick()
		b.payload, err = pool.Get(r.size)
		require.NoError(tb, err)
		if r.bulk {
			b.payload = b.payload.AsBulk()
		}
		ends[i] = b
		tb.Cleanup(func() {
			require.NoError(tb, loop.Do(b.socket.Abort))
			require.NoError(tb, network.Close())
			loops.Close()
			b.payload.Release()
			require.NoError(tb, pool.Close())
		})
		if i == 1 {
			require.NoError(tb, loop.Do(func() { b.socket = network.Dial(loop, msgr.DialTarget{Addr: addr}, b) }))
			break
		}
		listener, err := network.Listen("127.0.0.1:0", func(s msgr.ConnectedSocket) {
			s.SetHandler(b)
			b.socket = s
			b.done <- nil
		})
		require.NoError(tb, err)
		defer listener.Close()
		addr = listener.Addr().String()
	}
	for _, b := range ends {
		require.NoError(tb, testenv.Receive(tb, b.done))
	}
	client, trips := ends[1], 0
	start := client.socket.Loop().NewTask(func() {
		client.left = trips
		client.send()
	})
	return func(n int) {
		trips = n
		start.Post()
		require.NoError(tb, <-client.done)
	}
}

type rally struct {
	name  string
	stack msgr.Stack
	size  int
	bulk  bool
}

var rallies = []rally{
	{"Inline", onSHM, 150, false}, {"Gathered", onSHM, 4 << 10, false}, {"Chunked", onSHM, 256 << 10, false}, {"Read", onSHM, 256 << 10, true},
	{"Private", private{onSHM}, 1 << 20, true},
}

func TestARoundTripAllocatesNothing(t *testing.T) {
	if testenv.Race() {
		t.Skip("the race detector allocates")
	}
	for _, r := range rallies {
		t.Run(r.name, func(t *testing.T) {
			rally := newRally(t, r)
			rally(200)
			require.Zero(t, testing.AllocsPerRun(200, func() { rally(1) }))
		})
	}
}

// BenchmarkRoundTrip measures the stack alone, on shared memory.
func BenchmarkRoundTrip(b *testing.B) {
	for _, r := range rallies {
		b.Run(r.name, func(b *testing.B) {
			rally := newRally(b, r)
			b.SetBytes(int64(2 * r.size))
			b.ReportAllocs()
			b.ResetTimer()
			rally(b.N)
		})
	}
}
