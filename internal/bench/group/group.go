// Package group keeps track of the conns of systems that spend a goroutine on each.
package group

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"
)

// A Group runs a goroutine for each of its conns and listeners, and can end them
// all. The zero Group is ready.
type Group struct {
	mu      sync.Mutex
	open    map[io.Closer]struct{}
	closed  bool
	running sync.WaitGroup
}

// Go starts fn, and closes c when fn returns or the group is closed.
func (g *Group) Go(c io.Closer, fn func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed {
		c.Close()
		return
	}
	if g.open == nil {
		g.open = map[io.Closer]struct{}{}
	}
	g.open[c] = struct{}{}
	g.running.Go(func() {
		fn()
		c.Close()
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.open, c)
	})
}

// Serve listens on a TCP address, and runs handle for each conn.
func (g *Group) Serve(addr string, handle func(net.Conn)) (netip.AddrPort, error) {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return netip.AddrPort{}, err
	}
	return g.Accept(listener, handle), nil
}

// Accept runs handle for each conn of a listener, and returns the listener's address.
func (g *Group) Accept(listener net.Listener, handle func(net.Conn)) netip.AddrPort {
	g.Go(listener, func() {
		for {
			switch conn, err := listener.Accept(); {
			case errors.Is(err, net.ErrClosed):
				return
			case err != nil:
				time.Sleep(10 * time.Millisecond) // As a rule, we are out of descriptors.
			default:
				g.Go(conn, func() { handle(conn) })
			}
		}
	})
	return listener.Addr().(*net.TCPAddr).AddrPort()
}

// Close closes everything and waits for the goroutines. It never fails.
func (g *Group) Close() error {
	g.mu.Lock()
	g.closed = true
	for c := range g.open {
		c.Close()
	}
	g.mu.Unlock()
	g.running.Wait()
	return nil
}
