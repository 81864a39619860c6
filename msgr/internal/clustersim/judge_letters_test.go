package clustersim

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// promptly bounds how long a call outlives the process that took it, once that has
// a successor and the network is calm. It allows for a multipath socket's outage,
// a handshake that times out, and the backoff after each.
const promptly = 10 * liveness

// A fate is what has become of a letter.
type fate struct {
	by   sender
	conn *connRecord // nil until it is sent
	// ended says that the sender's Send or Call has returned, with err.
	ended bool
	err   error
	// givenUp says that it came back in Event.Unacked.
	givenUp bool

	// arrival is the conn that it was dispatched from, if it was.
	arrival  *connRecord
	handled  bool
	replyErr error

	sentAt, endedAt, dispatchedAt time.Duration
	callFate
}

// A lane is a set of letters that must be dispatched in the order that they were sent.
type lane struct {
	by       sender
	from, to *connRecord
	priority msgr.Priority
	kind     msgr.MessageType
}

func (b body) is(m *msgr.Message) bool {
	return bytes.Equal(m.Front, b[0]) && bytes.Equal(m.Middle, b[1]) && bytes.Equal(m.Data, b[2])
}

func (l *letter) isAnsweredBy(reply *msgr.Message) bool {
	if l.stream != nil && l.ending == forgets {
		return body{}.is(reply)
	}
	return l.ending == replies && reply.Version == l.id && l.answer.is(reply) && sameMetadata(reply.Metadata, l.answerMetadata)
}

func isAny(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}

// letterLocked returns the letter that m is, if it is one, to the last byte.
func (j *judge) letterLocked(m *msgr.Message) *letter {
	if int(m.Version) >= len(j.fates) || j.fates[m.Version].conn == nil || m.CompatVersion != 0 {
		j.fail("a message of version %d.%d has turned up, and was never sent", m.Version, m.CompatVersion)
		return nil
	}
	l := j.plan.letters[m.Version]
	if m.Type != l.kind || m.Priority != l.priority || !l.body.is(m) || !sameMetadata(m.Metadata, l.metadata) {
		j.fail("%v has the wrong bytes", l)
	}
	return l
}

func (j *judge) sending(l *letter, by sender, p *process, conn *msgr.Conn) {
	defer j.lock()()
	f := &j.fates[l.id]
	f.by, f.conn, f.sentAt = by, j.connLocked(p, conn), j.now()
	j.note("%v sends %v", f.conn, l)
}

func (j *judge) sent(l *letter, err error) {
	defer j.lock()()
	f := &j.fates[l.id]
	f.ended, f.endedAt, f.err = true, j.now(), err
	if err != nil {
		j.note("%v is not sent: %v", l, err)
		j.checkExcuseLocked(l, err)
	}
}

// checkExcuseLocked judges an error that is not the handler's doing.
func (j *judge) checkExcuseLocked(l *letter, err error) {
	switch {
	case isContextError(err) && (l.givesUp() || j.mayBeAbandonedLocked(l.parent)):
	case errors.Is(err, msgr.ErrQueueFull) && (l.way == byTrySend || l.parent != nil && l.way != byCall):
	case errors.Is(err, msgr.ErrOverloaded) && (l.nesting() > maxNesting || l.nesting() > 0 && l.root().way != byCall):
		// A one-way message may arrive as nested already, to make way for a call behind it.
	case errors.Is(err, msgr.ErrOverloaded) && (l.stream != nil || !j.fates[l.id].deadline.IsZero()):
	case j.soleShutdownLocked() && j.hasBegunLocked(l):
		j.fail("%v had begun, and a Shutdown failed it: %v", l, err)
	case isAny(err, msgr.ErrReset, msgr.ErrClosed, msgr.ErrGoingAway) && j.mayResetLocked(l.from, l.to):
	case l.parent != nil && isAny(err, msgr.ErrClosed, msgr.ErrReset) && j.mayResetLocked(l.parent.from, l.from):
		// Its handler's context has ended, with the conn that it was serving.
	default:
		j.fail("%v failed for no reason: %v", l, err)
	}
}

// hasBegunLocked reports whether a Shutdown must let a call finish: it has been
// dispatched, or is nested in a call that the node has taken. Calls that go back to a
// one-way message are left out, since its handler's context may end with its conn.
func (j *judge) hasBegunLocked(l *letter) bool {
	if l.way != byCall || l.root().way != byCall {
		return false
	}
	for above := l; above != nil; above = above.parent {
		// If its caller has given up, or should have, its conn need not last.
		if f := &j.fates[above.id]; f.ended && above != l || !f.deadline.IsZero() && !time.Now().Before(f.deadline) {
			return false
		}
	}
	return j.fates[l.id].arrival != nil || l.parent != nil && j.nodes[l.from].drains > 0 && l.root().from != l.from
}

// dispatching returns the letter to handle, or nil if m is none.
func (j *judge) dispatching(p *process, m *msgr.Message) *letter {
	conn := m.Conn()
	defer j.lock()()
	arrival := j.connLocked(p, conn)
	j.checkLiveLocked(arrival, "a message")
	if j.lives[p].stopped {
		j.fail("%v dispatches a message after its messenger has stopped", arrival)
	}
	j.checkBarriersLocked(arrival, m.Type)
	arrival.running[m.Type]++
	l := j.letterLocked(m)
	if l == nil {
		return nil
	}
	j.note("%v dispatches %v", arrival, l)
	f := &j.fates[l.id]
	if f.arrival != nil {
		j.fail("%v was dispatched twice", l)
		return nil
	}
	if l.to != p.node.id || m.IsCall() != (l.way == byCall) {
		j.fail("%v was dispatched by %v, and IsCall is %v", l, p, m.IsCall())
	}
	f.arrival, f.dispatchedAt = arrival, j.now()
	j.reach(featDelivered)
	j.checkUnhinderedLocked(l)
	if l.nesting() == maxNesting {
		j.reach(featNested)
	}
	in := lane{f.by, f.conn, arrival, l.priority, l.kind}
	// Concurrent handlers begin in order, but then they race to the judge.
	if abandoned := l.way == byCall && f.err != nil; j.latest[in] > l.id && !abandoned && l.kind != typeConcurrent {
		j.fail("%v was overtaken by letter %d", l, j.latest[in])
	}
	j.latest[in] = max(j.latest[in], l.id)
	return l
}

func (j *judge) dispatched(conn *msgr.Conn, kind msgr.MessageType) {
	defer j.lock()()
	j.conns[conn].running[kind]--
}

// handled is told when the application is about to let go of m.
func (j *judge) handled(ctx context.Context, l *letter, m *msgr.Message) {
	defer j.lock()()
	j.fates[l.id].handled = true
	j.checkContextLocked(ctx, l)
	j.letterLocked(m)
}

func (j *judge) replied(l *letter, err error) {
	defer j.lock()()
	j.note("%v is replied to: %v", l, err)
	j.fates[l.id].replyErr = err
}

func (j *judge) called(l *letter, reply *msgr.Message, err error) {
	defer j.lock()()
	j.note("%v returns %v", l, err)
	f := &j.fates[l.id]
	f.ended, f.endedAt, f.err = true, j.now(), err
	j.checkPromptLocked(l)
	var remote *msgr.RemoteError
	switch {
	case err == nil:
		j.reach(featAnswered)
		if f.arrival == nil || !l.isAnsweredBy(reply) || l.stream != nil && !f.succeeded {
			j.fail("%v had the wrong reply", l)
		}
	case isContextError(err):
		j.checkExcuseLocked(l, err)
	case errors.Is(err, msgr.ErrTooLarge) && 0 < l.into && l.into < len(l.answer[2]):
	case errors.As(err, &remote):
		if f.arrival == nil || f.unwanted || (l.ending == replies || f.succeeded) && f.replyErr == nil {
			j.fail("%v failed with an error that no handler gave, or that nobody waited for: %v", l, err)
		}
		if l.ending == fails && f.replyErr == nil {
			j.checkFailureLocked(l, err, remote.Text)
		}
	case errors.Is(err, msgr.ErrUnhandled) && l.kind == typeUnhandled:
	default:
		j.checkExcuseLocked(l, err)
	}
	if f.arrival == nil {
		return
	}
	if taker := j.lives[f.arrival.process]; taker.stopped && j.restartedLocked(f.arrival.process) {
		j.reach(featOrphanedCall)
		if late := j.now() - max(taker.stoppedAt, j.calmSince); late > promptly {
			j.fail("%v outlived %v by %v", l, f.arrival.process, late)
		}
	}
}

// giveUpLocked takes a message of Event.Unacked.
func (j *judge) giveUpLocked(conn *connRecord, m *msgr.Message) {
	if emptyReply := m.TID > wire.FirstCallTID && (body{}).is(m) && m.Version == 0; emptyReply || m.CompatVersion == answerMark {
		return
	}
	if l := j.letterLocked(m); l != nil {
		f := &j.fates[l.id]
		// What a handler sends may go by the conn to a peer that is shutting down, in place of that to its successor.
		if f.givenUp || f.conn != conn && (l.parent == nil || f.conn.process != conn.process) {
			j.fail("%v was given up twice, or by the wrong conn", l)
		}
		f.givenUp = true
		j.reach(featGivenUp)
	}
}

// missingLocked reports whether a one-way letter was queued, and has been neither
// dispatched nor given up.
func (j *judge) missingLocked(l *letter) bool {
	f := &j.fates[l.id]
	return l.way != byCall && f.ended && f.err == nil && f.arrival == nil && !f.givenUp
}

// unfinishedLocked returns the letters that are in a sender's or a handler's hands,
// or are on their way over a session that nothing has disturbed.
func (j *judge) unfinishedLocked() (letters []*letter) {
	for _, l := range j.plan.letters {
		f := &j.fates[l.id]
		if f.conn != nil && !f.ended || f.arrival != nil && !f.handled ||
			j.missingLocked(l) && !j.mayResetLocked(l.from, l.to) {
			letters = append(letters, l)
		}
	}
	return letters
}

func (j *judge) atRest() bool {
	defer j.lock()()
	return len(j.unfinishedLocked()) == 0
}

func (j *judge) concludeLettersLocked() {
	var lost [len(entityTypes)][]*letter
	for _, l := range j.plan.letters {
		f := &j.fates[l.id]
		if errors.Is(f.err, msgr.ErrGoingAway) {
			j.reach(featGoingAway)
		}
		refused := isAny(f.err, msgr.ErrNotRun, msgr.ErrGoingAway, msgr.ErrQueueFull)
		if f.arrival != nil && (refused || l.way != byCall && f.err != nil) {
			j.fail("%v was dispatched, though its sender was told: %v", l, f.err)
		}
		if j.missingLocked(l) && (j.plan.topology != lossy || f.conn.drained) {
			lost[l.to] = append(lost[l.to], l)
		}
	}
	// These reached their node. It may have dropped them, but only if it said so.
	for id, letters := range lost {
		dropped := 0
		for _, conn := range j.conns {
			if conn.process.node.id == nodeID(id) {
				dropped += conn.undispatched
			}
		}
		if len(letters) > dropped {
			j.fail("node %d owns to dropping %d messages, and these are lost: %v", id, dropped, letters)
		}
	}
}

// restartedLocked reports whether a process that has stopped had a successor. Without one,
// a lossless conn rightly waits for it.
func (j *judge) restartedLocked(p *process) bool {
	for other, life := range j.lives {
		if other != p && other.node == p.node && (!life.stopped || life.stoppedAt > j.lives[p].stoppedAt) {
			return true
		}
	}
	return false
}
