package stream

import (
	"time"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath/internal/frame"
)

const (
	linkBuffer = 4 * mib // what a link takes before its reader reads
	packetSize = 64 * kib
	readBatch  = 256 * kib
)

// A shape is how a route carries bytes in each direction.
type shape struct {
	delay time.Duration
	rate  int // bytes a second
}

// A route is the network under one path. It outlives the links that use it.
type route struct {
	world *world
	slot  frame.Slot
	shape
	ends   [2]*link // the client's latest, and the server's
	frozen [2]bool  // nothing from that end arrives
	broken bool     // connecting fails

	// Sabotage, which no real link commits.
	tamper  func(packet []byte) []byte
	haunted bool // an aborted link still fills its posted buffer
}

func (r *route) connect() {
	w := r.world
	s, peer := w.client.stream, w.server.stream
	if s.Over() || s.Parting() || peer.Over() || peer.Parting() {
		return
	}
	if r.broken || r.frozen[0] || r.frozen[1] {
		w.after(w.redial, r.connect)
		return
	}
	peer.Drop(r.slot, errCut)
	for side, h := range []*host{w.client, w.server} {
		r.ends[side] = &link{route: r, host: h, side: side, fuse: -1}
	}
	r.ends[0].peer, r.ends[1].peer = r.ends[1], r.ends[0]
	for _, l := range r.ends {
		l.host.links[r.slot] = l
		l.path = l.host.stream.Join(r.slot, l, nil)
	}
}

// cut breaks the present links. An end that is not told has to find out.
func (r *route) cut(tellClient, tellServer bool) {
	for side, told := range []bool{tellClient, tellServer} {
		if l := r.ends[side]; l != nil {
			l.severed = true
			if told {
				l.fail()
			}
		}
	}
}

func (r *route) freeze(fromClient, fromServer bool) {
	r.frozen = [2]bool{fromClient, fromServer}
	for _, l := range r.ends {
		if l != nil {
			l.deliver()
		}
	}
}

// A link is one end of a connection. It notifies as little as the seam allows,
// and fills a posted buffer when the bytes arrive, as a card does.
type link struct {
	route *route
	host  *host
	side  int
	peer  *link
	path  *Path

	flying   []packet // to the peer
	unread   int      // written, and not yet read by the peer
	idleAt   time.Duration
	lastDue  time.Duration
	blocked  bool
	fuse     int // bytes that arrive before the route is cut; negative for all
	severed  bool
	aborted  bool
	err      error
	notified bool
	frames   int // calls to Write that took something

	arrived []byte
	posted  chunkpool.Buf
	filled  int
}

type packet struct {
	bytes []byte
	due   time.Duration
}

func (l *link) Write(src *chunkpool.List) error {
	if l.err != nil {
		return l.err
	}
	w, r := l.host.world, l.route
	l.frames++
	for n := w.some(min(src.Len(), linkBuffer-l.unread)); n > 0; {
		bytes := make([]byte, w.some(min(n, packetSize)))
		n -= src.Drain(bytes)
		if r.tamper != nil {
			bytes = r.tamper(bytes)
		}
		l.unread += len(bytes)
		l.idleAt = max(l.idleAt, w.now) + time.Duration(len(bytes))*time.Second/time.Duration(r.rate)
		l.lastDue = max(l.lastDue, l.idleAt+r.delay)
		l.flying = append(l.flying, packet{bytes, l.lastDue})
		w.after(l.lastDue-w.now, l.deliver)
	}
	if l.blocked = src.Len() > 0; !l.blocked {
		return nil
	}
	l.freed(0)
	return msgr.ErrWouldBlock
}

func (l *link) freed(n int) {
	if l.unread -= n; l.blocked && l.unread < linkBuffer {
		l.blocked = false
		l.host.world.after(0, func() {
			if !l.aborted {
				l.path.Drained()
			}
		})
	}
}

func (l *link) deliver() {
	w := l.host.world
	for len(l.flying) > 0 && l.flying[0].due <= w.now && !l.route.frozen[l.side] && !l.severed {
		bytes := l.flying[0].bytes
		l.flying = l.flying[1:]
		if l.fuse >= 0 && l.fuse < len(bytes) {
			l.peer.receive(bytes[:l.fuse])
			l.route.cut(w.rand.IntN(4) > 0, w.rand.IntN(4) > 0)
			return
		}
		l.fuse = max(l.fuse-len(bytes), min(l.fuse, -1))
		l.peer.receive(bytes)
	}
}

func (l *link) receive(bytes []byte) {
	l.arrived = append(l.arrived, bytes...)
	l.fill()
	l.notify()
}

func (l *link) fill() {
	if l.posted.Len() > 0 {
		l.filled += l.take(l.posted.Bytes()[l.filled:])
	}
}

func (l *link) take(p []byte) int {
	n := copy(p, l.arrived)
	l.arrived = l.arrived[n:]
	l.peer.freed(n)
	return n
}

func (l *link) notify() {
	if l.notified {
		return
	}
	l.notified = true
	l.host.world.after(0, func() {
		if l.notified = false; !l.aborted {
			l.path.Arrived()
			l.host.read()
			l.path.Settle()
		}
	})
}

func (l *link) fail() {
	l.err = errCut
	l.notify()
}

func (l *link) abort() {
	l.aborted = true
	if l.route.haunted && l.posted.Len() > 0 {
		return
	}
	l.unpost()
	if !l.severed && !l.route.frozen[l.side] {
		l.host.world.after(l.route.delay, l.peer.fail)
	}
	l.severed, l.peer.severed = true, true
}

func (l *link) unpost() {
	l.posted.Release()
	l.posted, l.filled = chunkpool.Buf{}, 0
}

func (l *link) dry() error {
	if l.err != nil {
		return l.err
	}
	return msgr.ErrWouldBlock
}

func (l *link) afterRead() {
	if len(l.arrived) > 0 || l.err != nil {
		l.notify()
	}
}

func (l *link) checkUnposted() {
	if l.posted.Len() > 0 || l.aborted {
		l.host.world.failf("%s read a link that is aborted or has a buffer posted", l.host.name)
	}
}

func (l *link) Read(p []byte) (int, error) {
	if l.checkUnposted(); len(l.arrived) == 0 {
		return 0, l.dry()
	}
	defer l.afterRead()
	return l.take(p[:l.host.world.some(len(p))]), nil
}

func (l *link) ReadInto(dst *chunkpool.List) error {
	if l.checkUnposted(); len(l.arrived) == 0 {
		return l.dry()
	}
	w := l.host.world
	buf, err := l.host.memory.Cache.GetUrgent(w.some(min(len(l.arrived), readBatch)))
	if err != nil {
		w.after(10*ms, l.notify)
		return msgr.ErrWouldBlock
	}
	l.take(buf.Bytes())
	dst.Append(buf)
	l.afterRead()
	return nil
}

func (l *link) ReadBulk(dst chunkpool.Buf) (int, error) {
	if l.posted.Len() == 0 {
		l.posted = dst.Share()
		l.fill()
	} else if l.posted != dst {
		l.host.world.failf("%s changed a posted buffer", l.host.name)
	}
	if l.filled < dst.Len() {
		return l.filled, l.dry()
	}
	l.unpost()
	l.afterRead()
	return dst.Len(), nil
}
