package grpcmsgr

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/peers"
)

// setLinks makes links of a set's conns. A server refuses RPCs on a conn that it has dialled. So for
// one that lossless peers may share, or a messenger's own to itself, it dials another.
type setLinks struct {
	messenger *msgr.Messenger

	mu sync.Mutex
	// diallers has one for each such address. It is nil once the client is closed.
	diallers map[string]*dialler
}

func newSetLinks(m *msgr.Messenger) *setLinks {
	return &setLinks{messenger: m, diallers: map[string]*dialler{}}
}

// find returns the link to a peer, or an error as the conn's Call would.
func (s *setLinks) find(ctx context.Context, to peers.Peer, conn *msgr.Conn) (*link, error) {
	if stats := conn.Stats(); stats.Socket.Stack == "self" || stats.Peer.Lossless && len(s.messenger.Addrs()) > 0 {
		own, err := s.dial(ctx, to)
		if err != nil {
			return nil, fmt.Errorf("%w: %w: %s", msgr.ErrNotRun, msgr.CodeUnavailable, err.Error())
		}
		conn = own
	}
	l := newLink(conn, to.Addr)
	l.failsFast = true
	return l, nil
}

func (s *setLinks) dial(ctx context.Context, to peers.Peer) (*msgr.Conn, error) {
	d, err := s.diallerFor(to.Addr)
	if err != nil {
		return nil, err
	}
	l, err := d.await(ctx, false)
	if err != nil {
		return nil, err
	}
	if proved := l.conn.Peer().Identity; to.Identity != "" && proved != to.Identity {
		l.conn.MarkDown()
		return nil, fmt.Errorf("%w: %s should be %q, and is %q", peers.ErrWrongIdentity, to.Addr, to.Identity, proved)
	}
	return l.conn, nil
}

func (s *setLinks) diallerFor(addr string) (d *dialler, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.diallers == nil {
		return nil, clientClosed.Err()
	}
	if d = s.diallers[addr]; d == nil {
		if d, err = newDialler(s.messenger, addr, &clientOptions{}); err == nil {
			s.diallers[addr] = d
		}
	}
	return d, err
}

// note hears how an attempt ended, and returns its error. It gives up a conn of its own that could not run it.
func (s *setLinks) note(to peers.Peer, l *link, err error) error {
	if err == nil || !wantsServer(err) {
		return err
	}
	s.mu.Lock()
	d := s.diallers[to.Addr]
	s.mu.Unlock()
	if d == nil {
		return err
	}
	if own := d.current.Load(); own != nil && own.conn == l.conn {
		if !errors.Is(err, msgr.ErrPeerClosed) {
			l.conn.MarkDown() // A new one need not wait out its back-off.
		}
		d.noteRefusal(own, err)
	}
	return err
}

func (s *setLinks) close() {
	s.mu.Lock()
	diallers := s.diallers
	s.diallers = nil
	s.mu.Unlock()
	var closing sync.WaitGroup
	for _, d := range diallers {
		closing.Go(d.close)
	}
	closing.Wait()
}
