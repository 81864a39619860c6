package msgr

import (
	"io"
	"net/netip"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/eventloop"
)

// mirrorBytes bounds what a mirror holds.
const mirrorBytes = mib

// mirror opens the conn to ourselves. Its session talks to itself, so queues,
// throttles and calls work as they do on any other.
func (c *Conn) mirror() {
	if c.ended {
		return
	}
	m := c.messenger
	info := SocketInfo{Stack: "self", Local: netip.AddrPortFrom(netip.IPv4Unspecified(), 0)}
	info.Local = m.dialledEnds(info, c.target, m.clientNonce).Own.Endpoint
	info.Remote = info.Local
	c.session.Mirror(c.worker.now(), m.acceptedEnds(info).Own)

	s := newConnSocket(c, c.session.Link())
	s.stream = &mirror{info: info, notify: c.worker.loop.NewTask(func() {
		s.Readable()
		s.Writable()
	})}
	c.socket = s
	c.settle()
}

// A mirror is a stream that reads back what is written to it.
type mirror struct {
	ConnectedSocket // nil: a conn's own socket needs only the methods below

	info   SocketInfo
	notify *eventloop.Task
	held   chunkpool.List
	filled int
	ended  bool
}

func (r *mirror) Info() SocketInfo { return r.info }

func (r *mirror) Write(src *chunkpool.List) error {
	src.MoveTo(&r.held, min(src.Len(), mirrorBytes-r.held.Len()))
	if r.notify.Defer(); src.Len() > 0 {
		return ErrWouldBlock
	}
	return nil
}

func (r *mirror) ReadInto(dst *chunkpool.List) error {
	if r.held.Len() == 0 {
		return r.empty()
	}
	r.held.MoveTo(dst, r.held.Len())
	r.notify.Defer()
	return nil
}

func (r *mirror) ReadBulk(dst chunkpool.Buf) (int, error) {
	if r.held.Len() > 0 {
		r.filled += r.held.Drain(dst.Bytes()[r.filled:])
		r.notify.Defer()
	}
	if r.filled < dst.Len() {
		return r.filled, r.empty()
	}
	r.filled = 0
	return dst.Len(), nil
}

func (r *mirror) empty() error {
	if r.ended {
		return io.EOF
	}
	return ErrWouldBlock
}

func (r *mirror) CloseWrite() error {
	r.ended = true
	r.notify.Defer()
	return nil
}

func (r *mirror) Close() { r.held.Reset() }
func (r *mirror) Abort() { r.held.Reset() }
