package msgrtest

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// Unanswered is an address at which a dial on a [Memory] times out. At any other
// that has no listener, it is refused.
const Unanswered = "[100::]:9"

const (
	defaultDialTimeout = 10 * time.Second
	firstFreePort      = 32768
)

// A Memory is a stack whose streams never leave the process. Messengers reach
// each other if they share one Memory, on which every IP address is local. The
// only host name is localhost.
type Memory struct {
	mu        sync.Mutex
	listeners map[netip.AddrPort]*memoryListener
	ports     uint16 // how many have been handed out
}

// NewMemory returns a Memory with no listeners.
func NewMemory() *Memory { return &Memory{listeners: map[netip.AddrPort]*memoryListener{}} }

// Open implements [msgr.Stack].
func (m *Memory) Open(host msgr.Host) (msgr.Network, error) {
	return &memoryNetwork{Memory: m, loops: host.Loops}, nil
}

// InProcess returns true: see [msgr.InProcess].
func (m *Memory) InProcess() bool { return true }

// NeedsDescriptors returns false: see [msgr.NeedsDescriptors].
func (m *Memory) NeedsDescriptors() bool { return false }

var localhost = netip.MustParseAddr("127.0.0.1")

func parseAddr(addr string) (netip.AddrPort, error) {
	host, port, err := net.SplitHostPort(addr)
	switch {
	case err != nil:
		return netip.AddrPort{}, err
	case host == "":
		host = "0.0.0.0"
	case host == "localhost":
		host = localhost.String()
	}
	return netip.ParseAddrPort(net.JoinHostPort(host, port))
}

// find returns the listener that answers at addr, if there is one.
func (m *Memory) find(addr netip.AddrPort) *memoryListener {
	return cmp.Or(m.listeners[addr],
		m.listeners[netip.AddrPortFrom(netip.IPv4Unspecified(), addr.Port())],
		m.listeners[netip.AddrPortFrom(netip.IPv6Unspecified(), addr.Port())])
}

func (m *Memory) nextPort(ip netip.Addr) netip.AddrPort {
	m.ports++
	return netip.AddrPortFrom(ip, firstFreePort+m.ports%firstFreePort)
}

type memoryNetwork struct {
	*Memory
	loops *eventloop.Group
}

func (n *memoryNetwork) Close() error { return nil }

func (n *memoryNetwork) Listen(addr string, accept func(msgr.ConnectedSocket)) (msgr.ServerSocket, error) {
	bound, err := parseAddr(addr)
	if err != nil {
		return nil, fmt.Errorf("msgrtest: listen on %q: %w", addr, err)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	for tries := 0; bound.Port() == 0 && tries < firstFreePort; tries++ {
		if free := n.nextPort(bound.Addr()); n.find(free) == nil {
			bound = free
		}
	}
	if bound.Port() == 0 || n.find(bound) != nil {
		return nil, fmt.Errorf("msgrtest: listen on %q: %w", addr, syscall.EADDRINUSE)
	}
	l := &memoryListener{network: n, addr: bound, accept: accept}
	n.listeners[bound] = l
	return l, nil
}

func (n *memoryNetwork) Dial(loop *eventloop.Loop, to msgr.DialTarget, handler msgr.SocketHandler) msgr.ConnectedSocket {
	near, far := newPipe()
	near.sit(loop)
	var wait time.Duration
	err := os.ErrDeadlineExceeded
	if to.Addr == Unanswered {
		wait = cmp.Or(to.Timeout, defaultDialTimeout)
	} else {
		err = n.connect(to, near, far)
	}
	if err != nil {
		err = fmt.Errorf("msgrtest: dial %q: %w", to.Addr, err)
		near.fail(err)
	}
	report := func() {
		if !near.closed {
			near.SetHandler(handler)
			handler.Connected(err)
		}
	}
	if wait > 0 {
		near.dialTimer = loop.NewTimer(report)
		near.dialTimer.Reset(wait)
	} else {
		loop.NewTask(report).Defer() // Not a timer, which synctest.Wait would not wait for.
	}
	return near
}

func (n *memoryNetwork) connect(to msgr.DialTarget, near, far *pipeEnd) error {
	remote, err := parseAddr(to.Addr)
	if err != nil {
		return err
	}
	if remote.Addr().IsUnspecified() {
		remote = netip.AddrPortFrom(localhost, remote.Port())
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	l := n.find(remote)
	if l == nil {
		return syscall.ECONNREFUSED
	}
	local := n.nextPort(cmp.Or(to.Source, remote.Addr()))
	near.info.Local, near.info.Remote = local, remote
	far.info.Local, far.info.Remote = remote, local

	loop := l.network.loops.Pick()
	far.sit(loop)
	l.arriving.Add(1)
	if !loop.Post(func() { defer l.arriving.Done(); l.accept(far) }) {
		l.arriving.Done()
		return syscall.ECONNREFUSED
	}
	return nil
}

type memoryListener struct {
	network  *memoryNetwork
	addr     netip.AddrPort
	accept   func(msgr.ConnectedSocket)
	arriving sync.WaitGroup
}

func (l *memoryListener) Addr() netip.AddrPort { return l.addr }

func (l *memoryListener) Close() error {
	m := l.network.Memory
	m.mu.Lock()
	if m.listeners[l.addr] == l {
		delete(m.listeners, l.addr)
	}
	m.mu.Unlock()
	l.arriving.Wait()
	return nil
}
