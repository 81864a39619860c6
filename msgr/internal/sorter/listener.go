package sorter

import (
	"context"
	"net"
)

// A listener has the sockets of one opening. The conns that it gives out are no longer the
// messenger's, and outlive it.
type listener struct {
	sorter   *Sorter
	opening  string
	arrivals chan net.Conn
	closed   chan struct{}
}

// offer waits for Accept to take the conn.
func (l *listener) offer(ctx context.Context, conn net.Conn) error {
	select {
	case l.arrivals <- conn:
		return nil
	case <-l.closed:
		return net.ErrClosed
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.arrivals:
		return conn, nil
	case <-l.closed:
		return nil, &net.OpError{Op: "accept", Net: "tcp", Addr: l.Addr(), Err: net.ErrClosed}
	}
}

func (l *listener) Addr() net.Addr { return l.sorter.config.Addr() }

// Close leaves the port open, for the messenger and the other listeners.
func (l *listener) Close() error {
	l.sorter.mu.Lock()
	defer l.sorter.mu.Unlock()
	l.closeLocked()
	return nil
}

func (l *listener) closeLocked() {
	if l.sorter.listeners[l.opening] == l {
		delete(l.sorter.listeners, l.opening)
		close(l.closed)
	}
}
