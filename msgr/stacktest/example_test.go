package stacktest_test

import (
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/stacktest"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

// Metered is a whole stack: it counts the bytes that another one sends.
type Metered struct {
	Inner msgr.Stack
	Sent  *atomic.Int64
}

func (m Metered) Open(host msgr.Host) (msgr.Network, error) {
	inner, err := m.Inner.Open(host)
	if err != nil {
		return nil, err
	}
	return network{inner, m.Sent}, nil
}

type network struct {
	msgr.Network
	sent *atomic.Int64
}

func (n network) Unwrap() []msgr.Network { return []msgr.Network{n.Network} }

func (n network) Listen(addr string, accept func(msgr.ConnectedSocket)) (msgr.ServerSocket, error) {
	return n.Network.Listen(addr, func(s msgr.ConnectedSocket) { accept(socket{s, n.sent}) })
}

func (n network) Dial(loop *eventloop.Loop, to msgr.DialTarget, h msgr.SocketHandler) msgr.ConnectedSocket {
	return socket{n.Network.Dial(loop, to, h), n.sent}
}

type socket struct {
	msgr.ConnectedSocket
	sent *atomic.Int64
}

func (s socket) Write(src *chunkpool.List) error {
	offered := src.Len()
	err := s.ConnectedSocket.Write(src)
	s.sent.Add(int64(offered - src.Len()))
	return err
}

func TestMetered(t *testing.T) {
	stack := Metered{Inner: tcp.Stack{}, Sent: new(atomic.Int64)}
	stacktest.Suite{Client: stack, Small: true}.Run(t)
	assert.Positive(t, stack.Sent.Load())
}
