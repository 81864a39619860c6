package stacktest

import (
	"encoding/binary"
	"math/rand/v2"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

const (
	kib = 1 << 10
	mib = 1 << 20

	// quiet is how long nothing must happen for a case to go on. On a busy
	// machine that makes a case weaker, and never makes it fail.
	quiet = 30 * time.Millisecond

	maxAccepted = 128
)

var loopback = netip.MustParseAddr("127.0.0.1")

// A fixture is the world of one case.
type fixture struct {
	Suite
	t              *testing.T
	rand           *rand.Rand
	client, server *host
	listener       msgr.ServerSocket
	accepted       chan *end

	mu   sync.Mutex
	ends []*end
}

type host struct {
	msgr.Host
	network msgr.Network
}

func newFixture(t *testing.T, suite Suite) *fixture {
	f := &fixture{Suite: suite, t: t, rand: testenv.Rand(t), accepted: make(chan *end, maxAccepted)}
	f.client, f.server = openHost(t, suite.Client), openHost(t, suite.Server)
	var err error
	f.listener, err = f.server.network.Listen(netip.AddrPortFrom(f.Host, 0).String(), func(socket msgr.ConnectedSocket) {
		e := f.newEnd(f.server, socket.Loop())
		e.socket, e.established = socket, true
		f.accepted <- e
	})
	require.NoError(t, err)
	t.Cleanup(func() {
		f.closeListener()
		for _, e := range f.ends {
			e.abort()
		}
	})
	return f
}

func openHost(t *testing.T, stack msgr.Stack) *host {
	pool, err := chunkpool.New(chunkpool.Config{MaxBytes: 256 * mib, Debug: true})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, pool.Close()) })
	loops, err := eventloop.NewGroup(2, eventloop.Config{Portable: !msgr.NeedsDescriptors(stack)})
	require.NoError(t, err)
	t.Cleanup(loops.Close)

	h := &host{Host: msgr.Host{Loops: loops, Pool: pool, Logger: zerolog.Nop()}}
	h.network, err = stack.Open(h.Host)
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.NoError(t, h.network.Close())
		for _, loop := range loops.Loops() {
			assert.Zero(t, loop.Stats().Load, "the load of a loop with no sockets")
		}
	})
	return h
}

func (f *fixture) closeListener() {
	if f.listener != nil {
		assert.NoError(f.t, f.listener.Close())
		f.listener = nil
	}
}

func (f *fixture) target() msgr.DialTarget {
	return msgr.DialTarget{Addr: f.listener.Addr().String(), Timeout: testenv.Patience}
}

// dial starts to connect. The outcome arrives on the end's outcome channel.
func (f *fixture) dial(to msgr.DialTarget) *end {
	e := f.newEnd(f.client, f.client.Loops.Pick())
	e.handled = true
	e.call(func() { e.socket = f.client.network.Dial(e.loop, to, e) })
	return e
}

// connect returns both ends of a new socket, the server's with no handler.
func (f *fixture) connect(to msgr.DialTarget) (client, server *end) {
	client = f.dial(to)
	require.NoError(f.t, testenv.Receive(f.t, client.outcome))
	return client, testenv.Receive(f.t, f.accepted)
}

// pair returns both ends of a new socket, ready for use.
func (f *fixture) pair() (client, server *end) {
	client, server = f.connect(f.target())
	server.setHandler()
	return client, server
}

// eachWay runs fn on two new sockets: from the dialling end, and towards it.
func (f *fixture) eachWay(fn func(from, to *end)) {
	fn(f.pair())
	client, server := f.pair()
	fn(server, client)
}

// scaled returns a size that suits the machine.
func (f *fixture) scaled(n int) int {
	if f.Small {
		return max(n/16, 1)
	}
	return n
}

func (f *fixture) random(n int) []byte {
	var seed [32]byte
	binary.LittleEndian.PutUint64(seed[:], f.rand.Uint64())
	data := make([]byte, n)
	_, _ = rand.NewChaCha8(seed).Read(data)
	return data
}

// someSize returns a size from 1 to 512 KiB, with each magnitude equally likely.
func someSize(r *rand.Rand) int { return 1 + r.IntN(1<<r.IntN(20)) }

// A job is a read or a write in progress. It yields the error that ended it.
type job chan error

func (f *fixture) wait(jobs ...job) {
	f.t.Helper()
	for _, j := range jobs {
		require.NoError(f.t, testenv.Receive(f.t, j))
	}
}

// transfer sends data, and checks that it arrives.
func (f *fixture) transfer(from, to *end, data []byte) {
	f.t.Helper()
	f.wait(from.write(from.whole(data)), to.read(len(data), anyWay))
	to.expect(data)
}
