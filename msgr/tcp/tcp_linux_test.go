//go:build !asyncmsgr_portable

package tcp

import (
	"errors"
	"math"
	"net"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp/internal/listening"
)

// nativePeer is plainPeer for a test of the native socket's insides.
func (r *rig) nativePeer() (*net.TCPConn, *socket) {
	peer, s := r.plainPeer()
	return peer, s.(*socket)
}

// descriptorOf finds a socket of either form among the process's descriptors.
func descriptorOf(t *testing.T, s msgr.ConnectedSocket) int {
	for fd := range 1024 {
		peer, _ := unix.Getpeername(fd)
		if localAddr(fd) == s.Info().Local && addrPort(peer) == s.Info().Remote {
			return fd
		}
	}
	require.FailNow(t, "no descriptor", "for %+v", s.Info())
	return noFD
}

func TestOptionsReachBothEnds(t *testing.T) { bothForms(t, testOptions) }

func testOptions(t *testing.T, form Stack) {
	for name, c := range map[string]struct {
		stack Stack
		want  map[[2]int]int
	}{
		"default": {Stack{}, map[[2]int]int{
			{unix.IPPROTO_TCP, unix.TCP_NODELAY}:  1,
			{unix.IPPROTO_IP, unix.IP_TOS}:        0,
			{unix.SOL_SOCKET, unix.SO_KEEPALIVE}:  1,
			{unix.IPPROTO_TCP, unix.TCP_KEEPIDLE}: 15,
		}},
		"set": {Stack{Nagle: true, DSCP: 46, SendBuffer: 30_000, ReceiveBuffer: 40_000, KeepAlive: -1}, map[[2]int]int{
			{unix.SOL_SOCKET, unix.SO_KEEPALIVE}: 0,
			{unix.IPPROTO_TCP, unix.TCP_NODELAY}: 0,
			{unix.IPPROTO_IP, unix.IP_TOS}:       46 << 2,
			{unix.SOL_SOCKET, unix.SO_SNDBUF}:    60_000, // The kernel doubles it.
			{unix.SOL_SOCKET, unix.SO_RCVBUF}:    80_000,
		}},
	} {
		c.stack.Portable = form.Portable
		t.Run(name, func(t *testing.T) {
			r := newRig(t, c.stack, "127.0.0.1:0")
			client, err := r.dial(msgr.DialTarget{Addr: r.addr.String()})
			require.NoError(t, err)
			for _, s := range []msgr.ConnectedSocket{client, testenv.Receive(t, r.accepted)} {
				for option, want := range c.want {
					got, err := unix.GetsockoptInt(descriptorOf(t, s), option[0], option[1])
					require.NoError(t, err)
					assert.Equal(t, want, got, "option %v of %+v", option, c.stack)
				}
			}
		})
	}
}

func TestABufferThatTheKernelWouldCutIsRefused(t *testing.T) {
	for limit, stack := range map[string]Stack{"wmem_max": {SendBuffer: math.MaxInt32}, "rmem_max": {ReceiveBuffer: math.MaxInt32, Portable: true}} {
		_, err := stack.Open(msgr.Host{})
		assert.ErrorContains(t, err, "raise net.core."+limit)
	}
}

func TestUrgentDataDoesNotStallAReader(t *testing.T) {
	r := newRig(t, Stack{}, "127.0.0.1:0")
	peer, s := r.nativePeer()
	raw, err := peer.SyscallConn()
	require.NoError(t, err)
	r.do(func() { // The loop is held, so that it is told of all the bytes at once.
		assert.NoError(t, control(raw, func(fd int) error {
			return errors.Join(unix.Sendto(fd, []byte("abc!"), unix.MSG_OOB, nil), unix.Sendto(fd, []byte("def"), 0, nil))
		}))
	})
	var got []byte
	r.until(func() bool {
		p := make([]byte, 100)
		n, _ := s.Read(p)
		got = append(got, p[:n]...)
		return string(got) == "abcdef"
	})
}

func TestListenerOutlastsLackOfDescriptors(t *testing.T) { bothForms(t, testLackOfDescriptors) }

func testLackOfDescriptors(t *testing.T, stack Stack) {
	r := newRig(t, stack, "127.0.0.1:0")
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
	peer, s := r.nativePeer()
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

// marked returns a socket that has read the first bytes of dst. Then is called in that same turn, and
// can ask for the low-water mark.
func (r *rig) marked(dst chunkpool.Buf, first int, then func(s *socket, mark func() int)) (*net.TCPConn, *socket) {
	peer, s := r.nativePeer()
	_, err := peer.Write(make([]byte, first))
	require.NoError(r.t, err)
	r.until(func() bool {
		filled, _ := s.ReadBulk(dst)
		if filled == first {
			then(s, func() int {
				bytes, err := unix.GetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_RCVLOWAT)
				assert.NoError(r.t, err)
				return bytes
			})
		}
		return filled == first
	})
	return peer, s
}

func TestALongRunIsReadInBatchesAndATrickleIsStillSeen(t *testing.T) {
	r := newRig(t, Stack{}, "127.0.0.1:0")
	dst := chunkpool.Lend(make([]byte, batchFrom+10), nil)
	defer dst.Release()

	r.marked(dst, 11, func(_ *socket, mark func() int) { assert.Equal(t, 1, mark(), "with little to come") })
	r.marked(dst, 10, func(s *socket, mark func() int) {
		assert.Greater(t, mark(), 1)
		s.UnpostBulk()
		assert.Equal(t, 1, mark(), "with no buffer posted")
	})
	r.marked(dst, 10, func(s *socket, mark func() int) {
		s.expect(bulkBatch - 1)
		assert.Equal(t, 1, mark(), "the last bytes must not wait")
	})

	peer, s := r.marked(dst, 1, func(_ *socket, mark func() int) { assert.Greater(t, mark(), 1) })
	_, err := peer.Write([]byte{1})
	require.NoError(t, err)
	r.until(func() bool {
		filled, _ := s.ReadBulk(dst)
		return filled == 2
	})
}

func TestResetThatAWriteSawIsNotAnEnd(t *testing.T) {
	r := newRig(t, Stack{}, "127.0.0.1:0")
	peer, s := r.nativePeer()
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
