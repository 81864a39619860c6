package clustersim

import (
	"errors"
	"sync"
	"time"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

const (
	// cardTime is how long a card keeps what it sends, takes to write to memory, and
	// waits between bursts.
	cardTime = time.Millisecond
	// cardWrite is the most that a card writes to memory at once.
	cardWrite = 32 * kib
)

// A card is a way for sockets to treat the memory that they are given. The zero card is
// no [msgr.Borrower], and keeps what it sends.
type card struct {
	borrows bool
	// copies says that Write keeps no reference, as on TCP.
	copies bool
	// lags says that it writes to a posted buffer later, and cannot be stopped, as a READ does.
	lags bool
	// burst is how much a socket sends in each cardTime, or zero for no limit.
	burst int
}

// A witness is told what a card does.
type witness interface {
	reach(feat)
	transmitted([]byte)
	// taps returns those of a new socket. They may be nil.
	taps() (in, out *tap)
}

// A cardStack puts a card on top of another stack.
type cardStack struct {
	msgr.Stack
	card    card
	witness witness
}

func (s cardStack) NeedsDescriptors() bool { return false }

func (s cardStack) Open(host msgr.Host) (msgr.Network, error) {
	return &cardNetwork{Network: must(s.Stack.Open(host)), card: s.card, witness: s.witness}, nil
}

type cardNetwork struct {
	msgr.Network
	card    card
	witness witness
	// busy counts the reads and writes of memory that are still to come.
	busy sync.WaitGroup
}

func (n *cardNetwork) Listen(addr string, accept func(msgr.ConnectedSocket)) (msgr.ServerSocket, error) {
	return n.Network.Listen(addr, func(inner msgr.ConnectedSocket) { accept(n.wrap(inner, nil)) })
}

func (n *cardNetwork) Dial(loop *eventloop.Loop, to msgr.DialTarget, handler msgr.SocketHandler) msgr.ConnectedSocket {
	return n.wrap(n.Network.Dial(loop, to, handler), handler)
}

func (n *cardNetwork) Close() error {
	n.busy.Wait()
	return n.Network.Close()
}

func (n *cardNetwork) wrap(inner msgr.ConnectedSocket, handler msgr.SocketHandler) msgr.ConnectedSocket {
	s := &cardSocket{ConnectedSocket: inner, card: n.card, network: n, handler: handler}
	s.in, s.out = n.witness.taps()
	s.sit(inner.Loop())
	if s.card.borrows {
		return borrower{s}
	}
	return s
}

// later runs fn after cardTime, whatever has become of its socket.
func (n *cardNetwork) later(fn func()) {
	n.busy.Go(func() {
		time.Sleep(cardTime)
		fn()
	})
}

type cardSocket struct {
	msgr.ConnectedSocket
	card    card
	network *cardNetwork
	handler msgr.SocketHandler
	in, out *tap

	// The socket may send allowance more bytes until refillAt.
	allowance int
	refillAt  time.Time
	refill    *eventloop.Timer

	// posted has been filled so far, and the card is about to write pending after that.
	posted  chunkpool.Buf
	filled  int
	pending []byte
	landing *eventloop.Timer
}

func (s *cardSocket) sit(loop *eventloop.Loop) {
	s.refill = loop.NewTimer(func() { s.handler.Writable() })
	s.landing = loop.NewTimer(func() {
		s.land()
		s.handler.Readable()
	})
}

func (s *cardSocket) SetHandler(handler msgr.SocketHandler) {
	s.handler = handler
	s.ConnectedSocket.SetHandler(handler)
}

func (s *cardSocket) MoveTo(loop *eventloop.Loop, arrived func()) {
	s.refill.Stop()
	s.sit(loop)
	s.ConnectedSocket.MoveTo(loop, arrived)
}

func (s *cardSocket) Write(src *chunkpool.List) error {
	offered := s.allow(src.Len())
	var offer, taken chunkpool.List
	src.ShareTo(&offer, 0, offered)
	err := s.ConnectedSocket.Write(&offer)
	src.MoveTo(&taken, offered-offer.Len())
	offer.Reset()
	s.allowance -= taken.Len()
	for taken.Len() > 0 {
		s.sent(taken.Pop())
	}
	if err == nil && src.Len() > 0 {
		s.refill.ResetAt(s.refillAt)
		return msgr.ErrWouldBlock
	}
	return err
}

// allow returns how many of n bytes may be sent now.
func (s *cardSocket) allow(n int) int {
	if s.card.burst == 0 {
		return n
	}
	if now := s.Loop().Now(); !now.Before(s.refillAt) {
		s.allowance, s.refillAt = s.card.burst, now.Add(cardTime)
	}
	return min(n, s.allowance)
}

// sent takes over a piece that has been sent. A card that keeps it reads it again later.
func (s *cardSocket) sent(piece chunkpool.Buf) {
	s.out.feed(piece.Bytes())
	read := func() {
		s.network.witness.transmitted(piece.Bytes())
		piece.Release()
	}
	if s.card.copies || !piece.IsLent() {
		read()
	} else {
		s.network.later(read)
	}
}

func (s *cardSocket) Read(p []byte) (int, error) {
	n, err := s.ConnectedSocket.Read(p)
	s.in.feed(p[:n])
	return n, err
}

func (s *cardSocket) ReadInto(dst *chunkpool.List) error {
	var got chunkpool.List
	err := s.ConnectedSocket.ReadInto(&got)
	for _, piece := range got.Pieces() {
		s.in.feed(piece.Bytes())
	}
	got.MoveTo(dst, got.Len())
	return err
}

func (s *cardSocket) ReadBulk(dst chunkpool.Buf) (filled int, err error) {
	if s.posted.Len() == 0 {
		s.posted, s.filled = dst.Share(), 0
	}
	for s.filled < dst.Len() && err == nil {
		err = s.fill()
	}
	if errors.Is(err, msgr.ErrWouldBlock) {
		return s.filled, err
	}
	return s.unpost(), err
}

func (s *cardSocket) fill() error {
	if s.pending != nil {
		return msgr.ErrWouldBlock
	}
	rest := s.posted.Bytes()[s.filled:]
	if !s.card.lags {
		n, err := s.Read(rest)
		s.filled += n
		return err
	}
	next := make([]byte, min(len(rest), cardWrite))
	n, err := s.Read(next)
	if err == nil {
		s.pending = next[:n]
		s.landing.Reset(cardTime)
	}
	return err
}

func (s *cardSocket) land() {
	s.filled += copy(s.posted.Bytes()[s.filled:], s.pending)
	s.pending = nil
}

func (s *cardSocket) unpost() (filled int) {
	s.posted.Release()
	s.posted = chunkpool.Buf{}
	return s.filled
}

func (s *cardSocket) Close() { s.finish(s.ConnectedSocket.Close) }
func (s *cardSocket) Abort() { s.finish(s.ConnectedSocket.Abort) }

// finish closes the socket. A write to memory that has begun still happens.
func (s *cardSocket) finish(closeInner func()) {
	closeInner()
	s.refill.Stop()
	s.landing.Stop()
	if s.pending != nil {
		orphan := cardSocket{posted: s.posted.Share(), filled: s.filled, pending: s.pending}
		s.pending = nil
		s.network.later(func() {
			orphan.land()
			orphan.unpost()
		})
	}
	s.unpost()
}

type borrower struct{ *cardSocket }

func (b borrower) WriteCopies() bool { return b.card.copies }

func (b borrower) UnpostBulk() (filled int, ok bool) {
	if b.pending != nil {
		b.network.witness.reach(featUnpostRefused)
		return 0, false
	}
	b.network.witness.reach(featUnposted)
	return b.unpost(), true
}
