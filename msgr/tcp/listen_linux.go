package tcp

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp/internal/listening"
)

// acceptBatch bounds the sockets that one callback accepts.
const acceptBatch = 32

type listener struct {
	network *network
	fd      int
	addr    netip.AddrPort
	accept  func(msgr.ConnectedSocket)

	loop    *eventloop.Loop
	watch   *eventloop.Watch
	more    *eventloop.Task
	resume  *eventloop.Timer
	backoff listening.Backoff

	closing   context.Context
	stop      context.CancelFunc
	closeOnce sync.Once
	arriving  sync.WaitGroup // sockets on their way to a loop, each holding a descriptor
}

func (n *network) Listen(addr string, accept func(msgr.ConnectedSocket)) (msgr.ServerSocket, error) {
	fd, err := n.options.bind(addr)
	if err != nil {
		return nil, fmt.Errorf("tcp: %w", err)
	}
	l := &listener{network: n, fd: fd, addr: localAddr(fd), accept: accept, loop: n.host.Loops.Pick()}
	l.closing, l.stop = context.WithCancel(context.Background())
	l.more, l.resume = l.loop.NewTask(l.acceptSome), l.loop.NewTimer(l.acceptSome)
	stopped := l.loop.Do(func() {
		l.watch, err = l.loop.Watch(fd, eventloop.Readable|eventloop.EdgeTriggered, func(eventloop.Events) { l.acceptSome() })
	})
	if err = errors.Join(stopped, err); err != nil {
		_ = unix.Close(fd)
		return nil, fmt.Errorf("tcp: listen on %q: %w", addr, err)
	}
	return l, nil
}

// bind returns a listening descriptor. Package net makes it, since it knows
// about names, dual stacks and the longest backlog.
func (s Stack) bind(addr string) (fd int, err error) {
	bound, err := listening.Bind(addr, func(family, _ string, raw syscall.RawConn) error {
		return control(raw, func(fd int) error { return s.apply(fd, family == "tcp6") })
	})
	if err != nil {
		return noFD, err
	}
	defer bound.Close()
	return duplicate(bound)
}

func control(raw syscall.RawConn, fn func(fd int) error) error {
	var failure error
	err := raw.Control(func(fd uintptr) { failure = fn(int(fd)) })
	return errors.Join(err, failure)
}

func (l *listener) acceptSome() {
	if l.closing.Err() != nil || l.resume.Pending() {
		return
	}
	for range acceptBatch {
		fd, peer, err := unix.Accept4(l.fd, unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC)
		switch {
		case err == nil:
			l.backoff.Reset()
			if sorter := l.network.host.Sorter; sorter != nil && sorter.IsSharing() {
				l.arriving.Go(func() { l.sort(fd, addrPort(peer)) })
			} else {
				l.handOver(fd, addrPort(peer))
			}
		case errors.Is(err, unix.EAGAIN):
			return
		case !errors.Is(err, unix.ECONNABORTED) && !errors.Is(err, unix.EINTR):
			l.resume.Reset(l.backoff.Next(l.network.host.Logger, l.addr, err))
			return
		}
	}
	l.more.Defer()
}

func (l *listener) handOver(fd int, remote netip.AddrPort) {
	loop := l.network.host.Loops.Pick()
	loop.AddLoad(1) // At once, so that a burst is spread out.
	s := &socket{fd: fd, local: localAddr(fd), remote: remote, worker: l.network.worker(loop)}
	l.arriving.Add(1)
	posted := loop.Post(func() {
		defer l.arriving.Done()
		if s.settle(); l.closing.Err() != nil {
			s.Abort()
		} else {
			l.accept(s)
		}
	})
	if !posted {
		reset(fd)
		l.arriving.Done()
	}
}

func (l *listener) Addr() netip.AddrPort { return l.addr }

func (l *listener) Close() (err error) {
	l.closeOnce.Do(func() {
		l.stop()
		// A loop that has stopped has dropped both already.
		_ = l.loop.Do(func() {
			l.watch.Stop()
			l.resume.Stop()
		})
		// A child between fork and exec shares the socket, and would keep it
		// listening.
		_ = unix.Shutdown(l.fd, unix.SHUT_RD)
		err = unix.Close(l.fd)
		l.arriving.Wait()
	})
	return err
}
