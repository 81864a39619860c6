package msgr

import (
	"io"
	"net/netip"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/eventloop"
)

// loopbackBytes bounds what a loopback holds.
const loopbackBytes = mib

// openLoopback opens the conn to ourselves. Its session talks to itself, so queues,
// throttles and calls work as they do on any other.
func (d *driver) openLoopback() {
	if d.ended() {
		return
	}
	c, m := d.conn, d.conn.messenger
	info := SocketInfo{Stack: "self", Local: netip.AddrPortFrom(netip.IPv4Unspecified(), 0)}
	info.Local = m.dialledEnds(info, c.target, m.clientNonce).Own.Endpoint
	info.Remote = info.Local
	d.session.OpenToSelf(c.worker.now(), m.acceptedEnds(info).Own)

	s := newConnSocket(c, d.session.Link())
	s.stream = &loopback{info: info, notify: c.worker.loop.NewTask(func() {
		s.Readable()
		s.Writable()
	})}
	d.socket = s
	d.settle()
}

// A loopback is a stream that reads back what is written to it.
type loopback struct {
	ConnectedSocket // nil: a conn's own socket needs only the methods below

	info   SocketInfo
	notify *eventloop.Task
	held   chunkpool.List
	filled int
	ended  bool
}

func (r *loopback) Info() SocketInfo { return r.info }

func (r *loopback) Write(src *chunkpool.List) error {
	src.MoveTo(&r.held, min(src.Len(), loopbackBytes-r.held.Len()))
	r.notify.Defer()
	if src.Len() > 0 {
		return ErrWouldBlock
	}
	return nil
}

func (r *loopback) ReadInto(dst *chunkpool.List) error {
	if r.held.Len() == 0 {
		return r.empty()
	}
	r.held.MoveTo(dst, r.held.Len())
	r.notify.Defer()
	return nil
}

func (r *loopback) ReadBulk(dst chunkpool.Buf) (int, error) {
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

func (r *loopback) empty() error {
	if r.ended {
		return io.EOF
	}
	return ErrWouldBlock
}

func (r *loopback) CloseWrite() error {
	r.ended = true
	r.notify.Defer()
	return nil
}

func (r *loopback) Close() { r.held.Reset() }
func (r *loopback) Abort() { r.held.Reset() }
