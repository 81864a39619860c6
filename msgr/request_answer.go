package msgr

import (
	"context"
	"errors"
	"fmt"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// This file answers the peer's calls. Each gets at most one answer, and none once nobody waits.

// claim reports whether its caller is the one to answer a call.
func (r *request) claim() bool {
	return r != nil && r.isCall && !r.has(flagClaimed) && r.set(flagClaimed)
}

// answer returns how an answer of the kind is to be sent.
func (r *request) answer(kind wire.Kind) posting {
	return posting{kind: kind, tid: r.in.tid, priority: Priority(r.job.Priority), deadline: r.job.Deadline, answers: &r.in, stream: r.stream}
}

// reply sends the reply that has been claimed.
func (r *request) reply(ctx context.Context, reply *Message) error {
	c, p := r.in.conn, r.answer(wire.KindReply)
	if !r.isOver() {
		switch err := c.reply(ctx, reply, &p); {
		case err == nil:
			return nil
		case !r.abandoned():
			r.flags.And(^flagClaimed)
			return err
		}
	}
	// A reply that nobody waits for is no error, unless that is because the session has ended.
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.checkLocked(&posting{answers: &r.in})
}

// isOver reports whether an answer would come too late. A stream that its deadline has cut short
// must not be taken for complete, so for that the clock is asked too.
func (r *request) isOver() bool { return r.has(flagAbandoned) || r.stream != nil && r.expired() }

// answerByDefault answers a call that the application has finished with, if nothing else has.
func (r *request) answerByDefault() {
	switch {
	case !r.claim():
	case r.stream != nil && r.stream.accepted.Load():
		r.sendOwn(wire.KindReply, &Message{})
	default:
		r.sendError(errorToSend(errNoReply), 0)
	}
}

// fail takes a handler's error. It goes to the caller, if there is one who has had no answer.
func (r *request) fail(cause error) {
	c, e, refusal := r.in.conn, errorToSend(cause), wire.Refusal(0)
	if isOwnUnhandled(cause) {
		e.Code, refusal = CodeUnimplemented, wire.RefusedUnhandled
		c.tally.unhandled.Add(1)
	} else {
		c.tally.failed.Add(1)
	}
	if r.claim() {
		r.sendError(e, refusal)
		return
	}
	if !r.isCall {
		c.worker.meter.failed(r, e.Code)
	} else if r.abandoned() {
		return // As a rule the error says only that.
	}
	c.logDispatchError(label(r.in.messageType, r.typeName()), cause)
}

// isOwnUnhandled tells a handler that has nothing for a message from one whose own call
// found nothing. That handler has run, and so its call is not refused.
func isOwnUnhandled(err error) bool {
	_, passedOn := errors.AsType[*callError](err)
	return errors.Is(err, ErrUnhandled) && !passedOn
}

// refuse answers a call that will not run, and finishes with it.
func (r *request) refuse(refusal wire.Refusal, why string) {
	code := CodeUnavailable
	if refusal == wire.RefusedOverloaded {
		code = CodeResourceExhausted
		r.in.conn.tally.refused.Add(1)
	}
	if r.claim() {
		r.sendError(Error{Code: code, Text: why}, refusal)
	}
	r.finish()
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

// sendError sends the error that has been claimed.
func (r *request) sendError(e Error, refusal wire.Refusal) {
	c := r.in.conn
	if r.handlerRan() || refusal != 0 { // A call that was shed has been counted.
		c.worker.meter.failed(r, e.Code)
	}
	answer := Message{Middle: wire.Status{Code: uint8(e.Code), Refusal: refusal}.Append(nil), Data: e.Details, Metadata: e.Metadata}
	answer.Front = []byte(e.Text[:min(len(e.Text), maxRemoteError)])

	// The answer must fit both ends' limits, or the call would never end.
	c.mu.Lock()
	limit := c.status.sizeLimit
	c.mu.Unlock()
	if metadata, _ := wire.MeasureMetadata(answer.Metadata); answer.size()+metadata > limit {
		answer.Data, answer.Metadata = nil, nil
		answer.Middle = answer.Middle[:min(len(answer.Middle), limit)]
		answer.Front = answer.Front[:min(len(answer.Front), limit-len(answer.Middle))]
	}
	if !r.expired() {
		r.sendOwn(wire.KindError, &answer)
	}
}

// sendOwn sends an answer that the messenger has made. It needs no room, and so never waits.
func (r *request) sendOwn(kind wire.Kind, answer *Message) {
	if r.isOver() {
		return
	}
	p := r.answer(kind)
	p.own, answer.Type = true, r.in.messageType
	_ = r.in.conn.send(context.Background(), answer, &p) // If this fails the session is over, and that fails the call.
}
