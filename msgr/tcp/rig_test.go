package tcp

import (
	"net"
	"net/netip"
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

// A rig is the stack on one loop, listening.
type rig struct {
	t        *testing.T
	loop     *eventloop.Loop
	pool     *chunkpool.Pool
	network  msgr.Network
	addr     netip.AddrPort
	accepted chan msgr.ConnectedSocket
	logged   chan string
	sockets  []msgr.ConnectedSocket
}

func newRig(t *testing.T, stack Stack, addr string) *rig {
	testenv.NoLeaks(t)
	loops, err := eventloop.NewGroup(1, eventloop.Config{})
	require.NoError(t, err)
	r := &rig{t: t, loop: loops.Pick(), accepted: make(chan msgr.ConnectedSocket, 1000), logged: make(chan string, 100)}
	r.pool, err = chunkpool.New(chunkpool.Config{})
	require.NoError(t, err)
	r.network, err = stack.Open(msgr.Host{Loops: loops, Pool: r.pool, Logger: zerolog.New(r)})
	require.NoError(t, err)
	listener, err := r.network.Listen(addr, func(s msgr.ConnectedSocket) {
		r.sockets = append(r.sockets, s)
		r.accepted <- s
	})
	require.NoError(t, err)
	r.addr = listener.Addr()
	t.Cleanup(func() {
		assert.NoError(t, listener.Close())
		r.do(func() {
			for _, s := range r.sockets {
				s.Abort()
			}
		})
		assert.NoError(t, r.network.Close())
		loops.Close()
		assert.NoError(t, r.pool.Close())
	})
	return r
}

func (r *rig) Write(line []byte) (int, error) {
	r.logged <- string(line)
	return len(line), nil
}

func (r *rig) do(fn func()) { require.NoError(r.t, r.loop.Do(fn)) }

type dialResult chan error

func (d dialResult) Connected(err error) { d <- err }
func (dialResult) Readable()             {}
func (dialResult) Writable()             {}

func (r *rig) dial(to msgr.DialTarget) (s msgr.ConnectedSocket, err error) {
	result := make(dialResult, 1)
	r.do(func() {
		s = r.network.Dial(r.loop, to, result)
		r.sockets = append(r.sockets, s)
	})
	return s, testenv.Receive(r.t, result)
}

// plainPeer returns a conn of package net, and our end of it.
func (r *rig) plainPeer() (*net.TCPConn, msgr.ConnectedSocket) {
	peer, err := net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(r.addr))
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = peer.Close() })
	return peer, testenv.Receive(r.t, r.accepted)
}

// until runs a step on the loop until it reports true.
func (r *rig) until(step func() bool) {
	require.Eventually(r.t, func() (done bool) {
		r.do(func() { done = step() })
		return done
	}, testenv.Patience, time.Millisecond)
}

// bothForms runs a test on the system's own form of the stack, and on the portable one.
func bothForms(t *testing.T, test func(t *testing.T, stack Stack)) {
	t.Run("native", func(t *testing.T) { test(t, Stack{}) })
	t.Run("portable", func(t *testing.T) { test(t, Stack{Portable: true}) })
}

// fill writes zeros until the socket takes no more for a while, and returns how many it took.
func (r *rig) fill(s msgr.ConnectedSocket) (taken int) {
	const offered, refusals = 64 << 20, 20
	var src chunkpool.List
	defer src.Reset()
	src.Append(chunkpool.Lend(make([]byte, offered), nil))
	refused := 0
	r.until(func() bool {
		before := src.Len()
		err := s.Write(&src)
		assert.Same(r.t, msgr.ErrWouldBlock, err)
		refused++
		if src.Len() < before {
			refused = 0
		}
		return refused == refusals || err == nil
	})
	return offered - src.Len()
}
