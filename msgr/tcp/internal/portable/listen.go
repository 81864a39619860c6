package portable

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/asyncmsgr/asyncmsgr/internal/errno"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp/internal/listening"
)

type listener struct {
	network *network
	bound   *net.TCPListener
	accept  func(msgr.ConnectedSocket)

	closing context.Context
	close   func() error
	running sync.WaitGroup // the goroutine that accepts, and sockets on their way to a loop
}

func (n *network) Listen(addr string, accept func(msgr.ConnectedSocket)) (msgr.ServerSocket, error) {
	bound, err := listening.Bind(addr, n.options.control)
	if err != nil {
		return nil, fmt.Errorf("tcp: %w", errno.Posix(err))
	}
	closing, stop := context.WithCancel(context.Background())
	l := &listener{network: n, bound: bound, accept: accept, closing: closing}
	l.close = sync.OnceValue(func() error {
		stop()
		defer l.running.Wait()
		return bound.Close()
	})
	l.running.Go(l.acceptAll)
	return l, nil
}

func (l *listener) acceptAll() {
	var backoff listening.Backoff
	for {
		conn, err := l.bound.AcceptTCP()
		switch {
		case err == nil:
			backoff.Reset()
			l.sort(conn)
		case l.closing.Err() != nil:
			return
		default:
			select {
			case <-time.After(backoff.Next(l.network.host.Logger, l.Addr(), err)):
			case <-l.closing.Done():
			}
		}
	}
}

// sort hands a new socket over only if it is for the messenger.
func (l *listener) sort(conn *net.TCPConn) {
	sorter := l.network.host.Sorter
	if sorter == nil || !sorter.IsSharing() {
		l.handOver(conn)
		return
	}
	l.network.options.Apply(conn)
	l.running.Go(func() {
		if sorter.Sort(l.closing, conn) {
			l.handOver(conn)
		}
	})
}

func (l *listener) handOver(conn *net.TCPConn) {
	s := l.network.newSocket(l.network.host.Loops.Pick())
	s.start(conn)
	l.running.Add(1)
	posted := s.loop.Post(func() {
		defer l.running.Done()
		if l.closing.Err() != nil {
			s.Abort()
		} else {
			l.accept(s)
		}
	})
	if !posted {
		s.Abort()
		l.running.Done()
	}
}

func (l *listener) Addr() netip.AddrPort { return addrPort(l.bound.Addr()) }
func (l *listener) Close() error         { return l.close() }
