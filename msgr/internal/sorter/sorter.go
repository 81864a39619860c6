// Package sorter lets other protocols share a messenger's TCP ports. It looks at a new
// socket's first bytes without taking them, and gives the socket to whoever they are for:
//
//	                     ┌─ a banner, an RDMA record, a multipath hello ─→ the messenger
//	accepted ─→ waiting ─┼─ the longest opening that has a listener ─────→ its Accept
//	                     ├─ anything else, or an end with no bytes ──────→ the messenger
//	                     └─ too slow, or the oldest of too many ─────────→ closed
//
// Anyone can open a socket, so the number that wait is bounded, and so is their time. That
// includes the wait for Accept.
package sorter

import (
	"container/list"
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/rs/zerolog"
)

// partTime is how long the start of an opening waits for the rest. Ours are written whole.
const partTime = time.Second

var (
	errCrowded = errors.New("too many sockets are waiting, and this one was the oldest")
	errSlow    = errors.New("it said nothing, or its listener did not accept it, within Config.HandshakeTimeout")
)

// Config is what a Sorter needs of its messenger.
type Config struct {
	MaxWaiting int
	Timeout    time.Duration
	// Addr returns the address that the listeners report.
	Addr   func() net.Addr
	Logger zerolog.Logger
}

// A Sorter is a messenger's msgr.Sorter.
type Sorter struct {
	config Config

	mu        sync.Mutex
	listeners map[string]*listener // by opening
	waiting   list.List            // of context.CancelCauseFunc, oldest first
	isClosed  bool
}

// New returns a sorter with no listeners.
func New(config Config) *Sorter {
	config.Logger = config.Logger.Sample(&zerolog.BurstSampler{Burst: 8, Period: 10 * time.Second})
	return &Sorter{config: config, listeners: map[string]*listener{}}
}

// Listen returns the listener for sockets that begin with the opening, and makes one if need be.
func (s *Sorter) Listen(opening string) net.Listener {
	s.mu.Lock()
	defer s.mu.Unlock()
	if l := s.listeners[opening]; l != nil {
		return l
	}
	l := &listener{sorter: s, opening: opening, arrivals: make(chan net.Conn), closed: make(chan struct{})}
	if s.isClosed {
		close(l.closed)
	} else {
		s.listeners[opening] = l
	}
	return l
}

// Close closes each listener, and each that is made later.
func (s *Sorter) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.isClosed = true
	for _, l := range s.listeners {
		l.closeLocked()
	}
}

// IsSharing reports whether there is a listener.
func (s *Sorter) IsSharing() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.listeners) > 0
}

// Sort reports whether a socket is for the messenger. If not, it has handed it on or closed it.
func (s *Sorter) Sort(ctx context.Context, conn *net.TCPConn) (isOurs bool) {
	ctx, leave := s.enter(ctx)
	defer leave()
	to, err := s.identify(ctx, conn)
	if err == nil && to != nil {
		err = to.offer(ctx, conn)
	}
	if errors.Is(err, errSlow) || errors.Is(err, errCrowded) {
		s.config.Logger.Warn().Stringer("peer", conn.RemoteAddr()).Err(err).Msg("socket rejected")
	}
	if err != nil {
		_ = conn.Close()
	}
	return err == nil && to == nil
}

// enter gives a socket a place among those that wait. The context ends when it loses that.
func (s *Sorter) enter(ctx context.Context) (_ context.Context, leave func()) {
	ctx, stopClock := context.WithTimeoutCause(ctx, s.config.Timeout, errSlow)
	ctx, evict := context.WithCancelCause(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiting.Len() >= s.config.MaxWaiting {
		s.waiting.Remove(s.waiting.Front()).(context.CancelCauseFunc)(errCrowded)
	}
	place := s.waiting.PushBack(evict)
	return ctx, func() {
		stopClock()
		s.mu.Lock()
		defer s.mu.Unlock()
		s.waiting.Remove(place)
	}
}

// identify returns a socket's listener, or nil if it is for the messenger.
func (s *Sorter) identify(ctx context.Context, conn *net.TCPConn) (*listener, error) {
	stop := context.AfterFunc(ctx, func() { _ = conn.SetReadDeadline(time.Unix(1, 0)) })
	to := s.awaitOpening(ctx, conn)
	if !stop() {
		return nil, context.Cause(ctx)
	}
	return to, nil
}

func (s *Sorter) awaitOpening(ctx context.Context, conn *net.TCPConn) *listener {
	var first [MaxOpening]byte
	var pause time.Duration
	for seen := 0; ; {
		n := peek(conn, first[:])
		if n > seen {
			seen, pause = n, time.Millisecond
		}
		to, isCertain := s.match(string(first[:n]))
		if isCertain || n == 0 || pause > min(partTime, s.config.Timeout/2)/2 {
			return to
		}
		// A socket that has bytes is always ready, so there is no waiting for it to have more.
		select {
		case <-time.After(pause):
			pause *= 2
		case <-ctx.Done():
			return nil
		}
	}
}

// match returns the listener for a socket's first bytes, and whether more could not change that.
func (s *Sorter) match(first string) (to *listener, isCertain bool) {
	own := matchOwn(first)
	if own == whole || first == "" {
		return nil, own == whole
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	isCertain = own == none
	for opening, l := range s.listeners {
		switch matchText(first, opening) {
		case whole:
			if to == nil || len(opening) > len(to.opening) {
				to = l
			}
		case part:
			isCertain = false
		case none:
		}
	}
	return to, isCertain
}
