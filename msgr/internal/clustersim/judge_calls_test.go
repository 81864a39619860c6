package clustersim

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// atOnce bounds how long a call outlasts its context. It may have to wait for a card.
const atOnce = 3 * cardTime

// A callFate is the part of a fate that only a call has.
type callFate struct {
	stage  stage
	cancel func()
	// deadline is the one that its caller states, and handlerDeadline that of its handler. Its context
	// ends at expiresAt, or at cancelledAt. Each is zero if there is none.
	deadline, handlerDeadline, expiresAt, cancelledAt time.Time
	// readAt is when its request was last read from a socket, if that is tapped.
	readAt time.Duration
	// succeeded says that its stream's handler has, and unwanted that its handler has failed since nobody waited.
	succeeded, unwanted bool
	// callsBefore counts its conn's calls, just before its timeout.
	callsBefore int
}

// A watched is memory that the application has had back, and has poisoned.
type watched struct {
	letter *letter
	memory []byte
}

func sameMetadata(a, b msgr.Metadata) bool { return maps.EqualFunc(a, b, slices.Equal) }

func (j *judge) cancelBy(l *letter, cancel func()) {
	defer j.lock()()
	j.fates[l.id].cancel = cancel
}

func (j *judge) calling(l *letter, deadline, expiresAt time.Time) {
	defer j.lock()()
	j.fates[l.id].deadline, j.fates[l.id].expiresAt = deadline, expiresAt
}

func (j *judge) aboutToGiveUp(l *letter, calls int) {
	defer j.lock()()
	j.fates[l.id].callsBefore = calls
}

func (j *judge) gaveUp(l *letter) {
	defer j.lock()()
	j.note("%v is cancelled at stage %d", l, j.fates[l.id].stage)
	j.fates[l.id].cancelledAt = time.Now()
}

// advance notes where a call is, and cancels it if that is where it was to be.
func (j *judge) advance(l *letter, to stage) {
	j.mu.Lock()
	f := &j.fates[l.id]
	if to > f.stage || f.stage < written { // Frames and the gaps between them alternate.
		f.stage = to
	}
	if to == received {
		f.readAt = j.now()
	}
	cancel := f.cancel
	j.mu.Unlock()
	if cancel != nil && l.cancelAt != unsent && to >= l.cancelAt {
		cancel()
	}
}

// callIn returns the call whose request or reply has the header, or nil.
func (j *judge) callIn(h *wire.Header) *letter {
	isReply := h.Kind.Base() == wire.KindReply && h.CompatVersion == answerMark
	if int(h.Version) >= len(j.fates) || !h.Kind.IsCall() && !isReply {
		return nil
	}
	return j.plan.letters[h.Version]
}

func (j *judge) taps() (in, out *tap) {
	if !j.plan.tapped() {
		return nil, nil
	}
	return &tap{saw: j.sawRead}, &tap{saw: j.sawWritten}
}

func (j *judge) sawWritten(h *wire.Header, how progress) {
	switch l := j.callIn(h); {
	case l == nil:
	case h.Kind.IsCall():
		j.checkDepth(l, h.Level.Depth())
		j.advance(l, [...]stage{inFrame: midFrame, afterFragment: betweenFragments, whole: written}[how])
	default:
		j.advance(l, replyWritten)
	}
}

// checkDepth judges the depth of a request on the wire.
func (j *judge) checkDepth(l *letter, depth wire.Depth) {
	// A one-way message may arrive as nested already, to make way for a call behind it.
	if least := wire.Depth(min(l.nesting(), int(wire.Deepest))); depth < least || depth > least && l.root().way == byCall {
		j.fail("%v is nested in %d handlers, and goes at depth %d", l, l.nesting(), depth)
	}
}

func (j *judge) sawRead(h *wire.Header, how progress) {
	switch l := j.callIn(h); {
	case l == nil:
	case !h.Kind.IsCall():
		j.advance(l, replyArriving)
	case how == whole:
		j.advance(l, received)
	}
}

// notePoint counts where a call was when its caller gave up. Its conn has so many calls
// left, and touched says that its Into has been written to.
func (j *judge) notePoint(l *letter, err error, calls int, touched bool) {
	defer j.lock()()
	f := &j.fates[l.id]
	if !isContextError(err) || !l.givesUp() || !j.plan.tapped() {
		return
	}
	notRun := errors.Is(err, msgr.ErrNotRun)
	switch {
	case touched:
		j.reach(pointLanding)
	case f.stage == midFrame && notRun: // Only a fragment that is not the last leaves time for that.
		j.reach(pointAt[betweenFragments])
	case f.stage != unsent:
		j.reach(pointAt[f.stage])
	case !notRun || l.timeout == 0:
	case calls >= f.callsBefore:
		j.reach(pointWaitingForRoom)
	case f.conn.opened && l.body.size()+metadataRoom <= wire.MaxBundled:
		j.reach(pointBundled)
	default:
		j.reach(pointQueued)
	}
}

// transmitted is shown what a socket reads from memory that it was given.
func (j *judge) transmitted(b []byte) {
	if bytes.Contains(b, poisonText) {
		j.fail("a socket has sent poison")
	}
}

// watch poisons memory that nothing may write to any more.
func (j *judge) watch(l *letter, memory []byte) {
	poison(memory)
	defer j.lock()()
	j.watched = append(j.watched, watched{l, memory})
}

func (j *judge) checkPlace(l *letter, reply *msgr.Message, into []byte) {
	if len(into) > 0 && len(reply.Data) > 0 && &reply.Data[0] != &into[0] {
		j.fail("the reply to %v is not in its Into", l)
	}
}

// serving judges the context of a handler.
func (j *judge) serving(ctx context.Context, l *letter) {
	deadline, has := ctx.Deadline()
	defer j.lock()()
	f := &j.fates[l.id]
	f.handlerDeadline = deadline
	// What travels is the time that is left, rounded up.
	latest := f.deadline.Add(j.now() - f.sentAt + time.Microsecond)
	if has == f.deadline.IsZero() || deadline.Before(f.deadline) || deadline.After(latest) {
		j.fail("%v has the deadline %v, and its handler %v", l, f.deadline, deadline)
	}
	if !sameMetadata(msgr.MetadataFrom(ctx), l.metadata) {
		j.fail("the context of %v has the wrong metadata", l)
	}
}

// checkContextLocked judges whether a handler's context may have ended.
func (j *judge) checkContextLocked(ctx context.Context, l *letter) {
	mayEnd := j.nodes[l.to].upsets > 0
	if l.way == byCall {
		mayEnd = j.mayBeAbandonedLocked(l)
	}
	select {
	case <-ctx.Done():
		if !mayEnd || ctx.Err() == nil {
			j.fail("the context of %v has ended for no reason: %v", l, context.Cause(ctx))
		}
	default:
	}
}

// stopped is told of a handler that fails because its context has ended.
func (j *judge) stopped(l *letter, err error) {
	j.replied(l, err)
	defer j.lock()()
	j.fates[l.id].unwanted = true
}

// outwaited is told whether a handler's context has ended, as its caller gave up long ago.
func (j *judge) outwaited(l *letter, err error) {
	defer j.lock()()
	if err != nil {
		j.reach(featHandlerStopped)
	} else if !j.disturbedLocked(l) {
		j.fail("the handler of %v was never told that its caller had given up", l)
	}
}

// mayBeAbandonedLocked reports whether the context of a letter's handler has a reason to end.
func (j *judge) mayBeAbandonedLocked(l *letter) bool {
	return l != nil && (l.givesUp() || j.mayResetLocked(l.from, l.to) || j.mayBeAbandonedLocked(l.parent))
}

func (j *judge) checkPromptLocked(l *letter) {
	f := &j.fates[l.id]
	for _, end := range [...]time.Time{f.expiresAt, f.cancelledAt} {
		if late := time.Since(end); !end.IsZero() && late > atOnce && l.givesUp() && f.sentAt < end.Sub(j.began) {
			j.fail("%v outlasted its context by %v", l, late)
		}
	}
}

// checkFailureLocked judges the error that a handler has given.
func (j *judge) checkFailureLocked(l *letter, err error, text string) {
	var coded *msgr.Error
	switch {
	case text == "" || !strings.HasPrefix(failureText, text):
		j.fail("%v failed with the wrong text: %v", l, err)
	case msgr.CodeOf(err) != max(l.code, msgr.CodeUnknown):
		j.fail("%v failed with the code %v, and not %v", l, msgr.CodeOf(err), l.code)
	case l.code == msgr.CodeOK || j.plan.maxSize < len(failureText)+metadataRoom:
	case !errors.As(err, &coded) || !bytes.Equal(coded.Details, l.details()) || !sameMetadata(coded.Metadata, l.answerMetadata):
		j.fail("%v failed with the wrong details or metadata: %+v", l, coded)
	default:
		j.reach(featCoded)
	}
}

func (j *judge) concludeCallsLocked() {
	for _, w := range j.watched {
		if !isPoisoned(w.memory) {
			j.fail("the memory of %v was written to after it had come back", w.letter)
		}
	}
	// An answer may cross the news that its caller has given up. But none is sent once that is known.
	late := 0
	for p := range j.lives {
		late += int(p.Stats().LateReplies)
	}
	for _, l := range j.plan.letters {
		if f := &j.fates[l.id]; l.way == byCall && f.err != nil && !f.unwanted && !errors.As(f.err, new(*msgr.RemoteError)) {
			late--
		}
	}
	if late > 0 {
		j.fail("%d calls were answered, though it was known that nobody waited", late)
	}
}
