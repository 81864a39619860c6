package msgr

import (
	"context"
	"errors"
	"fmt"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// This file answers the peer's calls. Each gets exactly one answer.

// Reply sends a message back, with this one's TID, and with its priority unless
// the reply has one. If the sender is in [Conn.Call], the first reply goes to
// it; any other goes to the sender's dispatcher. Reply fails with [ErrRemoteReset] if
// the peer has restarted since, since the reply would reach a process that never asked.
//
// The reply to a call waits for room for as long as the call lives, except on the loop,
// and is dropped if the caller has given up. Any other waits as [Conn.Send] does.
func (m *Message) Reply(ctx context.Context, reply *Message) error {
	in := m.received()
	o := sendOptions{tid: in.tid, answers: in, priority: m.Priority}
	if !in.claimAnswer() {
		return in.conn.submit(ctx, reply, &o)
	}
	o.kind, o.level = wire.KindReply, wire.LevelAnswer
	if in.stream != nil {
		o.priority, o.stream = in.stream.priority, in.stream
	}
	err := errNobodyWaits
	if in.caller.Load() != callerGaveUp {
		err = in.conn.submit(ctx, reply, &o)
	}
	switch {
	case err == nil:
		in.noteAnswered()
	case errors.Is(err, errNobodyWaits):
		in.sendError(in.whyNobodyWaits(), false)
	default:
		in.answered.Store(false)
		return err
	}
	return nil
}

// Fail answers a call with an error, as returning one from its handler does. It is for a
// message that has been retained. If that is no call, or has had its answer, the error is logged.
func (m *Message) Fail(err error) {
	if err == nil {
		err = errNoReply
	}
	m.received().handlerFailed(err)
}

var errNobodyWaits = errors.New("the caller has given up")

// claimAnswer reports whether the caller is the one to answer a call.
func (in *inbound) claimAnswer() bool {
	return in.kind == wire.KindRequest && in.answered.CompareAndSwap(false, true)
}

// answerByDefault answers a call that the application has finished with, if nothing else has.
func (in *inbound) answerByDefault() {
	switch {
	case !in.claimAnswer():
	case in.stream != nil && in.stream.accepted.Load():
		in.sendOwnAnswer(&Message{}, sendOptions{kind: wire.KindReply})
	default:
		in.sendError(errNoReply, false)
	}
}

// answerWith fails the peer's call with a handler's error, unless it has been answered.
func (in *inbound) answerWith(cause error) (told bool) {
	if !in.claimAnswer() {
		return false
	}
	if isOwnUnhandled(cause) {
		in.sendOwnAnswer(&Message{Front: []byte(cause.Error())}, sendOptions{kind: wire.KindUnhandled})
	} else {
		in.sendError(cause, false)
	}
	return true
}

// isOwnUnhandled tells a handler that has nothing for a message from one whose own call
// found nothing. The second has run.
func isOwnUnhandled(err error) bool {
	_, passedOn := errors.AsType[*callError](err)
	return errors.Is(err, ErrUnhandled) && !passedOn
}

// refuse answers a call that will not run.
func (in *inbound) refuse(cause error) {
	if in.claimAnswer() {
		in.sendError(cause, true)
	}
}

// sendError sends the answer that the caller has claimed.
func (in *inbound) sendError(cause error, notRun bool) {
	e := errorToSend(cause)
	answer := Message{Front: []byte(e.Text), Data: e.Details, Metadata: e.Metadata}
	if e.Code != CodeUnknown || len(e.Details) > 0 {
		answer.Middle = wire.Status{Code: uint8(e.Code), NotRun: notRun}.Append(nil)
	}
	in.sendOwnAnswer(&answer, sendOptions{kind: wire.KindError})
}

// errorToSend says what the caller is to learn of an error.
func errorToSend(cause error) Error {
	e := Error{Code: CodeOf(cause), Text: cause.Error()}
	if errors.Is(cause, ErrUnhandled) {
		e.Code = CodeInternal // It is another node's, and this one does handle the type.
	}
	coded, ok := errors.AsType[*Error](cause)
	if !ok {
		return e
	}
	e.Details = coded.Details
	if _, passedOn := errors.AsType[*RemoteError](cause); !passedOn {
		e.Metadata = coded.Metadata
	}
	size, values := wire.MeasureMetadata(e.Metadata)
	if len(e.Details) > MaxDetails || size > MaxMetadata || values > MaxMetadataValues {
		const format = "the handler's error is too large, with %d bytes of details, and %d of metadata in %d values: %v: %s"
		return Error{Code: CodeInternal, Text: fmt.Sprintf(format, len(e.Details), size, values, e.Code, e.Text)}
	}
	return e
}

// sendOwnAnswer sends an answer that the messenger has made. It never waits.
func (in *inbound) sendOwnAnswer(answer *Message, o sendOptions) {
	c := in.conn
	c.worker.meter.answered(in, answer, o.kind)
	o.level, o.tid, o.answers, o.own = wire.LevelAnswer, in.tid, in, true
	answer.Type, answer.Priority = in.Type, in.Priority
	if in.stream != nil {
		answer.Priority = in.stream.priority
	}
	c.mu.Lock()
	limit, rich := c.status.sizeLimit, c.status.peerHasLevels
	c.mu.Unlock()

	// The answer must fit both ends' limits, or the call would never end.
	answer.Front = answer.Front[:min(len(answer.Front), maxRemoteError)]
	metadata, _ := wire.MeasureMetadata(answer.Metadata)
	if !rich || answer.size()+metadata > limit {
		answer.Data, answer.Metadata = nil, nil
	}
	if !rich || len(answer.Middle) > limit {
		answer.Middle = nil
	}
	answer.Front = answer.Front[:min(len(answer.Front), limit-len(answer.Middle))]

	_ = c.submit(context.Background(), answer, &o) // If this fails the session is over, and that fails the call.
	in.noteAnswered()
}

// noteAnswered follows the answer into the outbox.
func (in *inbound) noteAnswered() {
	c := in.conn
	if in.stream != nil {
		in.stream.end(nil, nil)
	}
	if last := c.theirs.End(in.depth); last {
		c.noteProgress()
	}
}
