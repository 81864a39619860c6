package msgr

import (
	"context"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// scoutTime bounds the wait to learn who holds an address. After it, each end keeps the
// conn that it dialled.
const scoutTime = 500 * time.Millisecond

// A scout is the driver's part of [proto.NewScout].
type scout struct {
	target string
	// report is called once, when the link has ended.
	report func()
}

// sendScout dials a target as the conn would, and gives the ended link to a later task of
// the loop. Call it on the loop, and not once the conn has ended.
func (c *Conn) sendScout(target string, peerType wire.EntityType, done func(scout *proto.Link)) {
	m, w := c.messenger, c.worker
	m.running.Add(1)
	s := &socket{worker: w, link: proto.NewScout(m.protocol, w.workspace, w.now(), peerType)}
	timer := w.loop.NewTimer(func() { s.fail(context.DeadlineExceeded) })
	timer.Reset(scoutTime)
	s.scout = &scout{target: target, report: func() {
		timer.Stop()
		w.loop.Post(func() { done(s.link) })
	}}
	w.handshakes.scouts[s] = struct{}{}
	s.stream = m.network.Dial(w.loop, m.dialTo(target), s)
}

// dialled returns the "host:port" that the socket was dialled to, and our nonce on it.
func (s *socket) dialled() (target string, ownNonce wire.Nonce) {
	if s.scout != nil {
		return s.scout.target, s.worker.messenger.clientNonce
	}
	return s.conn.dialTarget(), s.conn.ownNonce
}

// awaitScout holds an accepted socket that asks for a conn which the application has had from
// Connect, until a scout has been there. It reports whether there was any need.
func (s *socket) awaitScout(c *Conn) bool {
	session := c.driver.session
	if c.name.Load() == nil || c.driver.ended() || !session.Doubts(s.link) {
		return false
	}
	s.pause()
	c.sendScout(c.dialTarget(), s.link.Peer().Type, func(scout *proto.Link) {
		session.Scouted(s.link, scout)
		s.resume()
	})
	return true
}
