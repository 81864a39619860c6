package clustersim

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// A connRecord is what the judge knows of one end of a conn.
type connRecord struct {
	process *process
	id      msgr.ConnID
	peer    nodeID
	// running counts its dispatchers that have not returned, by type, and event is the one that OnEvent has, or zero.
	running      [typeUnhandled]int
	event        msgr.EventKind
	undispatched int
	// opened says that it has had a socket, and resumedAt when it last got another.
	opened    bool
	resumedAt time.Duration

	dropped bool // it was marked down, or its Close failed
	fenced  bool // and waited for
	drained bool // its Close returned nil
	over    bool // it has had its EventReset
}

func (c *connRecord) String() string { return fmt.Sprintf("%v conn %d", c.process, c.id) }

func (c *connRecord) dispatching() bool { return slices.Max(c.running[:]) > 0 }

// A life is what the judge knows of a process.
type life struct {
	// stopped says that its Close or Shutdown has returned, and quiet that no handler was left running then.
	stopped, quiet bool
	stoppedAt      time.Duration
	// graceful says that its Shutdown returned nil.
	graceful bool
}

func (j *judge) connLocked(p *process, conn *msgr.Conn) *connRecord {
	if j.conns[conn] == nil {
		j.conns[conn] = &connRecord{process: p, id: conn.ID(), peer: unknownPeer}
	}
	return j.conns[conn]
}

const unknownPeer nodeID = -1

func (j *judge) owner(conn *msgr.Conn) *process {
	defer j.lock()()
	return j.conns[conn].process
}

func (j *judge) started(p *process) {
	defer j.lock()()
	j.note("%v starts", p)
	j.lives[p] = &life{}
}

func (j *judge) connected(p *process, to nodeID, conn *msgr.Conn, err error) {
	defer j.lock()()
	if err == nil {
		j.connLocked(p, conn).peer = to
	} else if !errors.Is(err, msgr.ErrClosed) || j.nodes[p.node.id].upsets == 0 {
		j.fail("%v cannot connect: %v", p, err)
	}
}

// checkLiveLocked judges whether a conn may still call the application.
func (j *judge) checkLiveLocked(c *connRecord, with string) {
	if c.over || c.fenced || j.lives[c.process].quiet {
		j.fail("%v has %s after its end: %+v", c, with, *c)
	}
}

func (j *judge) heard(p *process, e msgr.Event) {
	peer := e.Conn.Peer().Name
	defer j.lock()()
	c := j.connLocked(p, e.Conn)
	if id := slices.Index(entityTypes[:], peer.Type); id >= 0 {
		c.peer = nodeID(id)
	}
	j.note("%v to node %d: %v, %d unacked, %d undispatched: %v", c, c.peer, e.Kind, len(e.Unacked), e.Undispatched, e.Err)
	j.checkLiveLocked(c, "an event")
	if c.event != 0 || c.running[typeQueued] > 0 || c.dispatching() && j.isBarrierLocked(e.Kind) {
		j.fail("%v has %v while it has %v, and these dispatchers are running: %v", c, e.Kind, c.event, c.running)
	}
	c.event = e.Kind
	if errors.Is(e.Err, msgr.ErrPeerClosed) && c.peer != unknownPeer && !j.nodes[c.peer].polite {
		j.fail("%v was told goodbye by a peer that has only been closed or marked down", c)
	}
	for _, m := range e.Unacked {
		j.giveUpLocked(c, m)
	}
	// A payload that changes once it has been summed only costs a lossless conn its socket.
	if errors.Is(e.Err, msgr.ErrProtocol) && !j.nodes[p.node.id].garbled {
		j.fail("%v was sent bad bytes: %v", c, e.Err)
	}
	switch e.Kind {
	case msgr.EventConnected, msgr.EventAccepted:
		c.opened = true
		if e.Resumed {
			c.resumedAt = j.now()
		}
		return
	case msgr.EventRemoteReset:
		j.reach(featRemoteReset)
	case msgr.EventRefused:
		// A nested call may need a new socket to a node whose listeners have closed.
		j.refused = j.refused || j.plan.rings || slices.ContainsFunc(j.plan.letters, func(l *letter) bool {
			return l.parent != nil && j.fates[l.id].conn == c
		})
		return
	case msgr.EventReset:
		c.over, c.undispatched = true, e.Undispatched
		j.count(featUndispatched, e.Undispatched)
	default:
		return
	}
	if c.peer != unknownPeer && !j.mayResetLocked(p.node.id, c.peer) {
		j.fail("%v has a false %v: %v", c, e.Kind, e.Err)
	}
}

func (j *judge) eventHandled(conn *msgr.Conn) {
	defer j.lock()()
	j.conns[conn].event = 0
}

// isBarrierLocked reports whether an event keeps its order with every kind of handler. A remote reset
// gives way to nested calls in the end, since the handlers before it may be waiting for those.
func (j *judge) isBarrierLocked(kind msgr.EventKind) bool {
	isNested := func(l *letter) bool { return l.way == byCall && l.parent != nil && j.fates[l.id].conn != nil }
	return kind == msgr.EventReset || kind == msgr.EventRemoteReset && !slices.ContainsFunc(j.plan.letters, isNested)
}

// checkBarriersLocked judges a dispatcher that begins.
func (j *judge) checkBarriersLocked(c *connRecord, kind msgr.MessageType) {
	switch {
	case kind == typeQueued && (c.event != 0 || c.running[kind] > 0), j.isBarrierLocked(c.event):
		j.fail("%v dispatches type %d while it has %v, and these dispatchers are running: %v", c, kind, c.event, c.running)
	case c.event != 0:
		j.reach(featPassedEvent)
	}
}

// checkUnhinderedLocked judges how long a call has waited for a handler that nothing but a reset may hold up.
func (j *judge) checkUnhinderedLocked(l *letter) {
	free := l.kind == typeFast || l.kind == typeConcurrent && j.plan.slots == manySlots && l.nesting() == 0 && !j.plan.hanging
	if waited := j.now() - j.fates[l.id].readAt; free && waited > atOnce && l.way == byCall && j.plan.tapped() && !j.mayResetLocked(l.from, l.to) {
		j.fail("%v has waited %v for its handler", l, waited)
	}
}

func (j *judge) dropping(p *process, conns ...*msgr.Conn) {
	defer j.lock()()
	for _, conn := range conns {
		j.connLocked(p, conn).dropped = true
	}
}

// droppingAll is told of a MarkDownAll before it begins, and returns the conns that
// it must fence, whether it returns them or not.
func (j *judge) droppingAll(p *process) (known []*msgr.Conn) {
	defer j.lock()()
	j.nodes[p.node.id].upsets++
	for conn, c := range j.conns {
		if c.process == p {
			known = append(known, conn)
		}
	}
	return known
}

func (j *judge) fenced(conns []*msgr.Conn) {
	defer j.lock()()
	for _, conn := range conns {
		c := j.conns[conn]
		j.note("%v is fenced", c)
		c.fenced = true
		if c.dispatching() || c.event != 0 {
			j.fail("%v is fenced, and a dispatcher is still running", c)
		}
	}
}

func (j *judge) closingConn(id nodeID) {
	defer j.lock()()
	j.nodes[id].polite = true
}

func (j *judge) closedConn(p *process, conn *msgr.Conn, err error) {
	defer j.lock()()
	c := j.connLocked(p, conn)
	j.note("%v is closed: %v", c, err)
	c.drained, c.dropped = c.drained || err == nil, c.dropped || err != nil
}

func (j *judge) shutDown(p *process, err error) {
	defer j.lock()()
	j.note("%v has shut down: %v", p, err)
	j.stoppedLocked(p, err)
	j.lives[p].graceful = err == nil
	if err != nil && j.soleShutdownLocked() {
		j.fail("the Shutdown of %v failed for no reason: %v", p, err)
	}
}

func (j *judge) closed(p *process, err error) {
	defer j.lock()()
	j.note("%v has closed: %v", p, err)
	j.stoppedLocked(p, err)
	if err != nil && !errors.Is(err, msgr.ErrClosed) {
		j.fail("the Close of %v failed: %v", p, err)
	}
}

// leftHandlers reports whether an error of Close or Shutdown says that a handler is still running.
func leftHandlers(err error) bool {
	return err != nil && strings.Contains(err.Error(), "has not returned")
}

func (j *judge) stoppedLocked(p *process, err error) {
	life := j.lives[p]
	if !life.stopped {
		life.stopped, life.stoppedAt = true, j.now()
	}
	life.quiet = !leftHandlers(err)
	if !life.quiet {
		j.reach(featLeftRunning)
	}
	running := false
	for _, c := range j.conns {
		running = running || c.process == p && (c.dispatching() || c.event != 0)
	}
	if running == life.quiet {
		j.fail("%v has stopped with %v, and it is %v that a dispatcher is still running", p, err, running)
	}
}

func (j *judge) concludeConnsLocked() {
	for _, c := range j.conns {
		if !c.over {
			j.fail("%v never had its EventReset", c)
		}
		if c.undispatched > 0 && !c.dropped && j.lives[c.process].graceful {
			j.fail("Shutdown returned nil, and %v dropped %d messages", c, c.undispatched)
		}
	}
	for p := range j.lives {
		s := p.Stats()
		j.count(featReplayed, int(s.Replayed))
		j.count(featShed, int(s.Shed))
		j.count(featRefused, int(s.Refused))
		j.count(featPaused, int(s.Pauses))
		j.count(featPoolFull, int(min(s.Pool.Exhaustions, 1)))
		if s.Conns != 0 || s.SendQueue != (msgr.Throttle{}) || s.ReceiveQueue != (msgr.Throttle{}) {
			j.fail("%v still counts %d conns, %+v to send and %+v received", p, s.Conns, s.SendQueue, s.ReceiveQueue)
		}
	}
}
