package rdma

import (
	"fmt"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// dialled is what Dial returns: at first a pending socket, and then whichever kind
// set-up has ended with.
type dialled struct{ msgr.ConnectedSocket }

// borrowingDialled is for a dial that can end only with a [msgr.Borrower].
type borrowingDialled struct{ *dialled }

func (d borrowingDialled) WriteCopies() bool { return d.ConnectedSocket.(msgr.Borrower).WriteCopies() }
func (d borrowingDialled) UnpostBulk() (int, bool) {
	return d.ConnectedSocket.(msgr.Borrower).UnpostBulk()
}

// pending is a socket that is being dialled, or whose dial has failed.
type pending struct {
	front   dialled
	loop    *eventloop.Loop
	to      msgr.DialTarget
	handler msgr.SocketHandler // nil once closed
	cancel  func()
	err     error
}

// newPending returns a pending socket, whose front is for the user. Cancel is
// called if the user closes it first.
func newPending(loop *eventloop.Loop, to msgr.DialTarget, handler msgr.SocketHandler, cancel func()) *pending {
	p := &pending{loop: loop, to: to, handler: handler, cancel: cancel, err: msgr.ErrWouldBlock}
	p.front.ConnectedSocket = p
	return p
}

// succeed and fail end the dial. They call the handler, so call them from a
// callback of the loop's, never from within Dial.
func (p *pending) succeed(s msgr.ConnectedSocket) {
	p.front.ConnectedSocket = s
	s.SetHandler(p.handler)
	p.handler.Connected(nil)
}

func (p *pending) fail(err error) {
	p.err, p.cancel = fmt.Errorf("rdma: dial %q: %w", p.to.Addr, err), func() {}
	p.handler.Connected(p.err)
	if p.handler != nil {
		p.handler.Readable()
	}
}

func (p *pending) Loop() *eventloop.Loop               { return p.loop }
func (p *pending) Info() msgr.SocketInfo               { return msgr.SocketInfo{Stack: stackName} }
func (p *pending) Read([]byte) (int, error)            { return 0, p.err }
func (p *pending) ReadInto(*chunkpool.List) error      { return p.err }
func (p *pending) ReadBulk(chunkpool.Buf) (int, error) { return 0, p.err }
func (p *pending) Write(*chunkpool.List) error         { return p.err }
func (p *pending) CloseWrite() error                   { return p.err }
func (p *pending) WriteCopies() bool                   { return false }
func (p *pending) UnpostBulk() (int, bool)             { return 0, true }
func (p *pending) Abort()                              { p.Close() }

func (p *pending) SetHandler(handler msgr.SocketHandler) {
	if p.handler != nil {
		p.handler = handler
	}
}

func (p *pending) MoveTo(*eventloop.Loop, func()) {
	panic("rdma: MoveTo on a socket that is not connected")
}

func (p *pending) Close() {
	if p.handler != nil {
		p.handler, p.err = nil, errClosed
		p.cancel()
	}
}
