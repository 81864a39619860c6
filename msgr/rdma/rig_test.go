//go:build linux

package rdma

import (
	"bytes"
	"cmp"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/played"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/shm"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// rigged is a stack whose card is played by shared memory, or that has none.
type rigged struct {
	Stack
	card verbs.Provider
}

func (r rigged) Open(host msgr.Host) (msgr.Network, error) {
	return open(r.Stack, host, func() (verbs.Provider, error) {
		if r.card == nil {
			return nil, verbs.ErrNoDevice
		}
		return r.card, nil
	}, &shm.Provider{})
}

// onCard returns a stack that uses only a card of the given profile, which must
// be left as it was found, and must have had no control call on a loop.
func onCard(t *testing.T, stack Stack, profile shm.Profile) (rigged, *played.Card) {
	card := played.New(profile)
	t.Cleanup(func() {
		assert.Zero(t, card.Census())
		assert.Empty(t, card.CallsOnLoops())
	})
	stack.Provider = Verbs
	return rigged{stack, card}, card
}

// A node is a stack open on one loop, and listening.
type node struct {
	*Network
	t        *testing.T
	loop     *eventloop.Loop
	addr     string
	accepted chan *probe
	log      *testenv.Log

	probes []*probe // belongs to the loop
}

var watched *testing.T

// watchLeaks checks a test for leaks, from its first call on.
func watchLeaks(t *testing.T) {
	if watched != t {
		watched = t
		testenv.NoLeaks(t)
	}
}

func newTestHost(t *testing.T, logger zerolog.Logger, config chunkpool.Config) msgr.Host {
	watchLeaks(t)
	pool, err := chunkpool.New(config)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, pool.Close()) })
	loops, err := eventloop.NewGroup(1, eventloop.Config{})
	require.NoError(t, err)
	t.Cleanup(loops.Close)
	return msgr.Host{Loops: loops, Pool: pool, Logger: logger}
}

func newNode(t *testing.T, stack msgr.Stack) *node {
	return newNodeWithPool(t, stack, chunkpool.Config{Debug: true})
}

// newPlainNode is for tests that count regions. A Debug pool takes more of them, since
// it keeps freed chunks out of use.
func newPlainNode(t *testing.T, stack msgr.Stack) *node {
	return newNodeWithPool(t, stack, chunkpool.Config{})
}

func newNodeWithPool(t *testing.T, stack msgr.Stack, pool chunkpool.Config) *node {
	n := &node{t: t, accepted: make(chan *probe, 256), log: &testenv.Log{}}
	host := newTestHost(t, zerolog.New(n.log), pool)
	network, err := stack.Open(host)
	require.NoError(t, err)
	n.Network, n.loop = network.(*Network), host.Loops.Pick()
	listener, err := n.Listen("127.0.0.1:0", func(s msgr.ConnectedSocket) {
		p := n.newProbe()
		p.ConnectedSocket = s
		s.SetHandler(p)
		n.accepted <- p
	})
	require.NoError(t, err)
	n.addr = listener.Addr().String()
	t.Cleanup(func() {
		assert.NoError(t, listener.Close())
		n.do(func() {
			for _, p := range n.probes {
				p.Abort()
				p.unsent.Reset()
			}
		})
		assert.NoError(t, n.Close())
		assert.Zero(t, n.Stats().Registrations)
		assert.Zero(t, n.Stats().PinnedBytes)
	})
	return n
}

func (n *node) do(fn func()) { assert.NoError(n.t, n.loop.Do(fn)) }

// until waits for a condition, which it tests on the loop.
func (n *node) until(what string, holds func() bool) {
	n.t.Helper()
	for deadline := time.Now().Add(testenv.Patience); ; time.Sleep(200 * time.Microsecond) {
		var ok bool
		if n.do(func() { ok = holds() }); ok {
			return
		}
		require.False(n.t, time.Now().After(deadline), "waiting for %s", what)
	}
}

func (n *node) buffer(data []byte) chunkpool.Buf {
	b, err := n.host.Pool.Get(len(data))
	require.NoError(n.t, err)
	copy(b.Bytes(), data)
	return b
}

func (n *node) dial(to msgr.DialTarget) (p *probe) {
	to.Timeout = cmp.Or(to.Timeout, testenv.Patience)
	n.do(func() {
		p = n.newProbe()
		p.ConnectedSocket = n.Dial(n.loop, to, p)
	})
	return p
}

func (n *node) connect(server *node) (near, far *probe) {
	near = n.dial(msgr.DialTarget{Addr: server.addr})
	require.NoError(n.t, testenv.Receive(n.t, near.outcome))
	return near, testenv.Receive(n.t, server.accepted)
}

func (n *node) failToDial(addr string) error {
	err := testenv.Receive(n.t, n.dial(msgr.DialTarget{Addr: addr}).outcome)
	require.Error(n.t, err)
	return err
}

func newPair(t *testing.T, stack msgr.Stack) (client, server *probe) {
	return newNode(t, stack).connect(newNode(t, stack))
}

// A probe is a socket that writes by itself, and reads only when a test does.
type probe struct {
	msgr.ConnectedSocket
	*node
	outcome   chan error
	readables atomic.Int64
	wake      chan struct{}
	unsent    chunkpool.List
}

func (n *node) newProbe() *probe {
	p := &probe{node: n, outcome: make(chan error, 1), wake: make(chan struct{}, 1)}
	n.probes = append(n.probes, p)
	return p
}

func (p *probe) Connected(err error) { p.outcome <- err }
func (p *probe) Writable()           { _ = p.Write(&p.unsent) } // Reading reports a failure.
func (p *probe) Close()              { p.ConnectedSocket.Close() }

func (p *probe) Readable() {
	p.readables.Add(1)
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

// inner returns the socket itself. Call it on the loop.
func (p *probe) inner() *socket {
	if front, ok := p.ConnectedSocket.(borrowingDialled); ok {
		return front.ConnectedSocket.(*socket)
	}
	return p.ConnectedSocket.(*socket)
}

func (p *probe) describe() (info msgr.SocketInfo) {
	p.do(func() { info = p.Info() })
	return info
}

// send takes over the pieces, and starts to write them.
func (p *probe) send(pieces ...chunkpool.Buf) {
	p.do(func() {
		for _, piece := range pieces {
			p.unsent.Append(piece)
		}
		p.Writable()
	})
}

func (p *probe) say(text string) { p.send(p.buffer([]byte(text))) }

// receive reads n bytes into one buffer, or as many as come before an error.
func (p *probe) receive(n int) ([]byte, error) {
	dst, err := p.host.Pool.Get(n)
	require.NoError(p.t, err)
	defer dst.Release()
	for filled := 0; ; testenv.Receive(p.t, p.wake) {
		if p.do(func() { filled, err = p.ReadBulk(dst) }); !errors.Is(err, msgr.ErrWouldBlock) {
			return bytes.Clone(dst.Bytes()[:filled]), err
		}
	}
}

func (p *probe) expect(want []byte) {
	p.t.Helper()
	got, err := p.receive(len(want))
	require.NoError(p.t, err)
	require.True(p.t, bytes.Equal(want, got), "the stream is wrong")
}

// failure reads to the end of the stream, which must be near.
func (p *probe) failure() error {
	_, err := p.receive(8 << 20)
	require.Error(p.t, err)
	return err
}

func (p *probe) transfer(to *probe, data []byte) {
	p.t.Helper()
	p.send(p.buffer(data).AsBulk())
	to.expect(data)
}

func noise(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(n), byte(n >> 8), byte(n >> 16)}).Read(data)
	return data
}
