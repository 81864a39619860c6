package clustersim

import (
	"net/netip"
	"time"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/heapread"
)

// A rate is in bytes a second. Zero is no limit.
type rate int

func (r rate) timeFor(bytes int) time.Duration {
	if r == 0 {
		return 0
	}
	return time.Duration(bytes)*time.Second/time.Duration(r) + r.step()
}

// step is how often a link lets more bytes through.
func (r rate) step() time.Duration {
	return min(max(4*kib*time.Second/time.Duration(r), time.Millisecond), 50*time.Millisecond)
}

// A slowStack limits how fast each socket receives. So the bytes queue up where their sender can no
// longer reach them, as they do in a network.
type slowStack struct {
	msgr.Stack
	rateFrom func(netip.Addr) rate
}

func (s slowStack) Open(host msgr.Host) (msgr.Network, error) {
	return slowNetwork{must(s.Stack.Open(host)), s.rateFrom}, nil
}

type slowNetwork struct {
	msgr.Network
	rateFrom func(netip.Addr) rate
}

func (n slowNetwork) Listen(addr string, accept func(msgr.ConnectedSocket)) (msgr.ServerSocket, error) {
	return n.Network.Listen(addr, func(inner msgr.ConnectedSocket) { accept(n.wrap(inner, nil)) })
}

func (n slowNetwork) Dial(loop *eventloop.Loop, to msgr.DialTarget, handler msgr.SocketHandler) msgr.ConnectedSocket {
	return n.wrap(n.Network.Dial(loop, to, handler), handler)
}

func (n slowNetwork) wrap(inner msgr.ConnectedSocket, handler msgr.SocketHandler) msgr.ConnectedSocket {
	r := n.rateFrom(inner.Info().Remote.Addr())
	if r == 0 {
		return inner
	}
	s := &slowSocket{below: below{inner}, handler: handler, rate: r}
	s.Take = s.take
	s.sit(inner.Loop())
	return s
}

// below gives way to the methods of a [heapread.Reader].
type below struct{ msgr.ConnectedSocket }

type slowSocket struct {
	heapread.Reader
	below
	handler msgr.SocketHandler

	rate rate
	// The socket may receive allowance more bytes until refillAt.
	allowance int
	refillAt  time.Time
	refill    *eventloop.Timer
}

func (s *slowSocket) sit(loop *eventloop.Loop) {
	s.refill = loop.NewTimer(func() { s.handler.Readable() })
}

func (s *slowSocket) take(n int) ([]byte, error) {
	if now := s.Loop().Now(); !now.Before(s.refillAt) {
		s.allowance, s.refillAt = int(float64(s.rate)*s.rate.step().Seconds()), now.Add(s.rate.step())
	}
	if s.allowance == 0 {
		s.refill.ResetAt(s.refillAt)
		return nil, msgr.ErrWouldBlock
	}
	b := make([]byte, min(n, s.allowance))
	n, err := s.below.Read(b)
	s.allowance -= n
	return b[:n], err
}

func (s *slowSocket) SetHandler(handler msgr.SocketHandler) {
	s.handler = handler
	s.below.SetHandler(handler)
}

func (s *slowSocket) MoveTo(loop *eventloop.Loop, arrived func()) {
	s.refill.Stop()
	s.sit(loop)
	s.below.MoveTo(loop, arrived)
}

func (s *slowSocket) Close() { s.refill.Stop(); s.below.Close() }
func (s *slowSocket) Abort() { s.refill.Stop(); s.below.Abort() }
