package tcp

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp/internal/listening"
)

// A rig is the stack on one loop, listening.
type rig struct {
	t        *testing.T
	loop     *eventloop.Loop
	pool     *chunkpool.Pool
	network  msgr.Network
	addr     netip.AddrPort
	accepted chan *socket
	logged   chan string
	sockets  []msgr.ConnectedSocket
}

func newRig(t *testing.T, stack Stack, addr string) *rig {
	testenv.NoLeaks(t)
	loops, err := eventloop.NewGroup(1, eventloop.Config{})
	require.NoError(t, err)
	r := &rig{t: t, loop: loops.Pick(), accepted: make(chan *socket, 1000), logged: make(chan string, 100)}
	r.pool, err = chunkpool.New(chunkpool.Config{})
	require.NoError(t, err)
	r.network, err = stack.Open(msgr.Host{Loops: loops, Pool: r.pool, Logger: zerolog.New(r)})
	require.NoError(t, err)
	listener, err := r.network.Listen(addr, func(s msgr.ConnectedSocket) {
		r.sockets = append(r.sockets, s)
		r.accepted <- s.(*socket)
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

func (r *rig) dial(to msgr.DialTarget) (s *socket, err error) {
	result := make(dialResult, 1)
	r.do(func() {
		s = r.network.Dial(r.loop, to, result).(*socket)
		r.sockets = append(r.sockets, s)
	})
	return s, testenv.Receive(r.t, result)
}

// plainPeer returns a conn of package net, and our end of it.
func (r *rig) plainPeer() (*net.TCPConn, *socket) {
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

func TestOptionsReachBothEnds(t *testing.T) {
	for _, c := range []struct {
		stack Stack
		want  map[[2]int]int
	}{
		{Stack{}, map[[2]int]int{
			{unix.IPPROTO_TCP, unix.TCP_NODELAY}:  1,
			{unix.IPPROTO_IP, unix.IP_TOS}:        0,
			{unix.SOL_SOCKET, unix.SO_KEEPALIVE}:  1,
			{unix.IPPROTO_TCP, unix.TCP_KEEPIDLE}: 15,
		}},
		{Stack{Nagle: true, DSCP: 46, SendBuffer: 30_000, ReceiveBuffer: 40_000, KeepAlive: -1}, map[[2]int]int{
			{unix.SOL_SOCKET, unix.SO_KEEPALIVE}: 0,
			{unix.IPPROTO_TCP, unix.TCP_NODELAY}: 0,
			{unix.IPPROTO_IP, unix.IP_TOS}:       46 << 2,
			{unix.SOL_SOCKET, unix.SO_SNDBUF}:    60_000, // The kernel doubles it.
			{unix.SOL_SOCKET, unix.SO_RCVBUF}:    80_000,
		}},
	} {
		r := newRig(t, c.stack, "127.0.0.1:0")
		client, err := r.dial(msgr.DialTarget{Addr: r.addr.String()})
		require.NoError(t, err)
		for _, s := range []*socket{client, testenv.Receive(t, r.accepted)} {
			for option, want := range c.want {
				got, err := unix.GetsockoptInt(s.fd, option[0], option[1])
				require.NoError(t, err)
				assert.Equal(t, want, got, "option %v of %+v", option, c.stack)
			}
		}
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	for cause, stack := range map[string]Stack{"DSCP 64": {DSCP: 64}, "-1 bytes": {ReceiveBuffer: -1}, "keep-alive of 10h": {KeepAlive: 10 * time.Hour}} {
		_, err := stack.Open(msgr.Host{})
		assert.ErrorContains(t, err, cause)
	}
	r := newRig(t, Stack{}, "127.0.0.1:0")
	for cause, to := range map[string]msgr.DialTarget{
		"missing port":         {Addr: "localhost"},
		`port "http"`:          {Addr: "localhost:http"},
		"no such host":         {Addr: "not a name:1"},
		"family of the source": {Addr: r.addr.String(), Source: netip.IPv6Loopback()},
	} {
		_, err := r.dial(to)
		assert.ErrorContains(t, err, cause)
	}
}

func TestWildcardListenerIsReachedByItsOwnAddress(t *testing.T) {
	r := newRig(t, Stack{}, ":0")
	_, err := r.dial(msgr.DialTarget{Addr: r.addr.String()})
	require.NoError(t, err)
	assert.Equal(t, fmt.Sprintf("127.0.0.1:%d", r.addr.Port()), testenv.Receive(t, r.accepted).local.String())
}

func TestListenerOutlastsLackOfDescriptors(t *testing.T) {
	r := newRig(t, Stack{}, "127.0.0.1:0")
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	defer unix.Close(fd)

	var limit syscall.Rlimit
	require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	restore := func() { require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)) }
	defer restore()
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Max: limit.Max}))

	start := time.Now()
	_ = callWithAddr("connect", unix.Connect, fd, r.addr) // If a signal interrupts it, it goes on.
	assert.Contains(t, testenv.Receive(t, r.logged), "too many open files")
	time.Sleep(10 * listening.MinPause)
	assert.Less(t, r.loop.Stats().Turns, uint64(10+time.Since(start)/listening.MinPause), "the loop spins")

	restore()
	testenv.Receive(t, r.accepted)
	assert.Empty(t, r.logged, "one line for the whole episode")
}

// After a bulk run, reads stay small, so that the next run can land directly too.
func TestBulkRunsLandDirectly(t *testing.T) {
	const run, header = 16 << 10, 50
	r := newRig(t, Stack{}, "127.0.0.1:0")
	peer, s := r.plainPeer()
	_, err := peer.Write(make([]byte, run+header+run))
	require.NoError(t, err)
	r.until(func() bool {
		queued, _ := unix.IoctlGetInt(s.fd, unix.SIOCINQ)
		return s.hasInput && queued == run+header+run
	})
	r.do(func() {
		dst := chunkpool.Lend(make([]byte, run), nil)
		defer dst.Release()
		_, err := s.ReadBulk(dst)
		assert.NoError(t, err)
		var loan chunkpool.List
		defer loan.Reset()
		for range 2 {
			assert.NoError(t, s.ReadInto(&loan))
		}
		assert.Equal(t, 2*lookAhead, loan.Len())
	})
}

func TestResetThatAWriteSawIsNotAnEnd(t *testing.T) {
	r := newRig(t, Stack{}, "127.0.0.1:0")
	peer, s := r.plainPeer()
	require.NoError(t, peer.SetLinger(0))
	require.NoError(t, peer.Close())
	r.until(func() bool { return s.peerEnded })
	r.do(func() {
		var src chunkpool.List
		src.Append(chunkpool.Lend([]byte("x"), nil))
		assert.ErrorIs(t, s.Write(&src), unix.ECONNRESET)
		_, err := s.Read(make([]byte, 1))
		assert.ErrorIs(t, err, unix.ECONNRESET)
	})
}

// A plain close would answer the unread input with a reset, and lose the output.
func TestCloseDeliversToALateReader(t *testing.T) {
	r := newRig(t, Stack{}, "127.0.0.1:0")
	peer, s := r.plainPeer()
	_, err := peer.Write([]byte("never read"))
	require.NoError(t, err)
	const offered = 64 << 20
	var src chunkpool.List
	src.Append(chunkpool.Lend(make([]byte, offered), nil))
	r.until(func() bool { _ = s.Write(&src); return s.blocked && s.hasInput })
	r.do(s.Close)

	n, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, struct{ io.Reader }{peer}, nil)
	require.NoError(t, err)
	assert.EqualValues(t, offered-src.Len(), n)
}

func TestIdleSocketsAreSmall(t *testing.T) {
	const pairs = 200
	r := newRig(t, Stack{}, "127.0.0.1:0")
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	before := heap()
	for range pairs {
		_, err := r.dial(msgr.DialTarget{Addr: r.addr.String()})
		require.NoError(t, err)
		testenv.Receive(t, r.accepted)
	}
	each := (heap() - before) / (2 * pairs)
	t.Logf("%d bytes for each socket", each)
	assert.Less(t, each, 1024)
	assert.Zero(t, r.pool.Stats().InUseBytes)
}
