package replay_test

import (
	"errors"
	"testing"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/replay"
	"github.com/asyncmsgr/asyncmsgr/msgr/stacktest"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

const maxPeeks = 20

// peekingStack is TCP whose accepted sockets have bytes read and given back,
// unseen by the handler.
type peekingStack struct{}

func (peekingStack) Open(host msgr.Host) (msgr.Network, error) {
	network, err := tcp.Stack{}.Open(host)
	return peekingNetwork{network}, err
}

type peekingNetwork struct{ msgr.Network }

func (n peekingNetwork) Listen(addr string, accept func(msgr.ConnectedSocket)) (msgr.ServerSocket, error) {
	return n.Network.Listen(addr, func(socket msgr.ConnectedSocket) { accept(&peekingSocket{ConnectedSocket: socket}) })
}

type peekingSocket struct {
	msgr.ConnectedSocket
	msgr.SocketHandler
	peeks  int
	posted bool
}

func (s *peekingSocket) SetHandler(handler msgr.SocketHandler) {
	s.SocketHandler = handler
	s.ConnectedSocket.SetHandler(s)
}

// Readable peeks each time that it may: whenever no bulk buffer is posted.
func (s *peekingSocket) Readable() {
	if s.posted || s.peeks == maxPeeks {
		s.SocketHandler.Readable()
		return
	}
	s.peeks++
	first := make([]byte, 50)
	n, _ := s.Read(first)
	s.ConnectedSocket = replay.Unread(s.ConnectedSocket, first[:n])
	s.ConnectedSocket.SetHandler(s)
	s.SocketHandler.Readable()
}

func (s *peekingSocket) ReadBulk(dst chunkpool.Buf) (int, error) {
	filled, err := s.ConnectedSocket.ReadBulk(dst)
	s.posted = errors.Is(err, msgr.ErrWouldBlock)
	return filled, err
}

func TestConformance(t *testing.T) {
	stacktest.Suite{Client: tcp.Stack{}, Server: peekingStack{}, Small: true}.Run(t)
}
