package netconn

import (
	"net"
	"sync"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// backlog bounds the conns that wait for Accept.
const backlog = 4096

type listener struct {
	network *Network
	waiting chan *Conn
	closed  chan struct{}

	mu     sync.Mutex
	socket msgr.ServerSocket // nil once closed
	addr   net.Addr
}

// Listen binds addr. The listener's Accept returns a [*Conn]. Up to 4096 conns
// wait to be accepted, and further ones are reset.
func (n *Network) Listen(addr string) (net.Listener, error) {
	l := &listener{network: n, waiting: make(chan *Conn, backlog), closed: make(chan struct{})}
	l.mu.Lock()
	defer l.mu.Unlock()
	if !n.join(l) {
		return nil, &net.OpError{Op: "listen", Net: networkName, Err: net.ErrClosed}
	}
	socket, err := n.network.Listen(addr, l.arrive)
	if err != nil {
		n.leave(l)
		return nil, &net.OpError{Op: "listen", Net: networkName, Err: err}
	}
	l.socket, l.addr = socket, net.TCPAddrFromAddrPort(socket.Addr())
	return l, nil
}

// arrive runs on the socket's loop.
func (l *listener) arrive(socket msgr.ConnectedSocket) {
	c := l.network.newConn(socket.Loop())
	c.socket, c.info = socket, socket.Info()
	if !l.network.join(c) {
		socket.Abort()
		return
	}
	select {
	case l.waiting <- c:
		socket.SetHandler(handler{c})
		c.loop.Readied()
	default:
		socket.Abort()
		if !c.closed.Swap(true) {
			l.network.leave(c)
		}
	}
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case c := <-l.waiting:
		return c, nil
	case <-l.closed:
		return nil, &net.OpError{Op: "accept", Net: networkName, Addr: l.addr, Err: net.ErrClosed}
	}
}

func (l *listener) Addr() net.Addr { return l.addr }

func (l *listener) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.socket == nil {
		return &net.OpError{Op: "close", Net: networkName, Addr: l.addr, Err: net.ErrClosed}
	}
	defer l.network.leave(l)
	err := l.socket.Close()
	l.socket = nil
	close(l.closed)
	for {
		select {
		case c := <-l.waiting:
			_ = c.Close()
		default:
			return err
		}
	}
}
