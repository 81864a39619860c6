package msgr

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/calls"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/fifo"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// MaxStreams bounds the streams that each end may have open on a conn.
const MaxStreams = 4096

var (
	errTooManyStreams = fmt.Errorf("%w: the conn has %d streams open", CodeResourceExhausted, MaxStreams)
	errNoStream       = fmt.Errorf("%w: the request opens no stream", CodeInvalidArgument)
	errStreamClosed   = fmt.Errorf("msgr: the stream was closed: %w", context.Canceled)
	errStreamShared   = errors.New("msgr: two goroutines are receiving from one stream, or sending to it")
	errNotTheCaller   = errors.New("msgr: only a stream's caller can Finish it: its handler replies, or returns")
)

// A Stream is a call with any number of messages each way, between its request and its
// answer. They arrive in order, each once, and all at the request's priority. Each direction
// has a window of its own, so a stream whose reader stalls holds up nothing else.
//
// It is also an [io.Reader] and an [io.Writer], whose bytes are the Data of its messages. One
// goroutine may send while another receives, and any may call Close.
type Stream struct {
	// These do not change once it has been opened. The caller's end has a call, and the
	// handler's a request.
	conn     *Conn
	ctx      context.Context
	tid      TID
	priority Priority
	call     *call
	request  *inbound
	// accepted says that the handler has asked for it.
	accepted atomic.Bool

	reader, writer streamWaiter

	// The conn's lock guards the rest.
	out     calls.Outflow
	in      calls.Inflow
	unread  unreadMessages
	landing *landing
	// paced says that the reader last used ReadInto, and so gives room only as it asks.
	paced bool
	// sendClosed and peerClosed say that each end has called CloseSend.
	sendClosed, peerClosed bool
	// ended says that the call is over, with the reply or with err.
	ended bool
	reply *inbound
	err   error
	// discarded, unless it is nil, is why messages are no longer kept.
	discarded error
	// stopSend, unless it is nil, ends a send that waits for the conn's room.
	stopSend context.CancelFunc
	// unwatch stops watching ctx.
	unwatch func() bool
}

// unreadMessages have arrived for a stream, whose window bounds them.
type unreadMessages struct {
	// begun, unless it is nil, is one that has been read in part. It comes before the rest.
	begun *inbound
	rest  fifo.Queue[*inbound]
}

func (u *unreadMessages) empty() bool { return u.begun == nil && u.rest.Len() == 0 }

func (u *unreadMessages) pop() (in *inbound, wasBegun bool) {
	if u.begun != nil {
		in, u.begun = u.begun, nil
		return in, true
	}
	in = *u.rest.At(0)
	u.rest.Drop()
	return in, false
}

// A streamWaiter is the goroutine that receives, or the one that sends.
type streamWaiter struct {
	signal eventloop.Signal
	// waiting is set until it has the lock again, and asleep until it is woken. The lock guards both.
	waiting, asleep bool
}

// streams are a conn's. Its lock guards them.
type streams struct {
	// opened counts ours, which are found among our calls.
	opened int
	theirs map[TID]*Stream
}

// An OpenFunc opens a stream, as [Conn.OpenStream] does. See Config.WrapOpen.
type OpenFunc func(ctx context.Context, c *Conn, request *Message) (*Stream, error)

// OpenStream starts a call that has a stream, and returns once the request is queued. The
// context is the whole call's. Close the stream when done with it.
//
// The handler gets the other end from [Message.Stream]. Until it does, the caller's sends wait,
// so a stream that fails with [ErrNotRun] has consumed nothing.
func (c *Conn) OpenStream(ctx context.Context, request *Message) (*Stream, error) {
	if wrapped := c.messenger.wrappedOpen; wrapped != nil {
		return wrapped(ctx, c, request.forMiddleware())
	}
	return c.openStream(ctx, request)
}

func (c *Conn) openStream(ctx context.Context, request *Message) (*Stream, error) {
	if !c.countStream(+1) {
		return nil, notRun(fmt.Errorf("msgr: %w", errTooManyStreams))
	}
	s := &Stream{conn: c, ctx: ctx, in: calls.NewInflow(c.messenger.streamRoom, calls.StandingWindow)}
	s.call = &call{stream: s}
	o := sendOptions{kind: wire.KindOpen, level: levelFor(ctx), call: s.call, deadline: c.messenger.deadlineOf(ctx)}
	if err := c.submit(ctx, request, &o); err != nil {
		c.countStream(-1)
		return nil, notRun(err)
	}
	c.mu.Lock()
	s.unwatch = context.AfterFunc(ctx, func() { s.giveUp(causeOf(ctx), hasExpired(ctx)) })
	c.mu.Unlock()
	c.driver.service.RunOrPost()
	return s, nil
}

func (c *Conn) countStream(delta int) (ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.streams.opened+delta > MaxStreams {
		return false
	}
	c.streams.opened += delta
	return true
}

// startStream gives a request that has arrived its stream, unless there are too many.
func (c *Conn) startStream(in *inbound) (ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.streams.theirs) >= MaxStreams || c.streams.theirs[in.tid] != nil {
		return false
	}
	s := &Stream{conn: c, tid: in.tid, priority: in.Priority, request: in, in: calls.NewInflow(c.messenger.streamRoom, room.Load{})}
	s.ctx = in.callContext(in.handlerContext(), &callContext{})
	s.out.Raise(calls.StandingWindow)
	if c.streams.theirs == nil {
		c.streams.theirs = map[TID]*Stream{}
	}
	c.streams.theirs[in.tid], in.stream = s, s
	return true
}

// Stream returns the handler's end of the stream that a request opens, or nil if it opens none.
// Using that nil fails with CodeInvalidArgument, so a handler need not check.
//
// The stream lasts until the call is answered: by [Message.Reply], by an error, or with an
// empty reply when the request is released.
func (m *Message) Stream() *Stream {
	s := m.received().stream
	if s != nil && s.accepted.CompareAndSwap(false, true) {
		s.conn.mu.Lock()
		s.unwatch = context.AfterFunc(s.ctx, func() { s.end(nil, context.Cause(s.ctx)) })
		s.offerLocked(s.in.Review(false))
		s.conn.mu.Unlock()
	}
	return s
}

// Context returns the context that the caller gave, or at the handler's end the call's.
func (s *Stream) Context() context.Context { return s.ctx }

// Finish is for the caller. It calls CloseSend, drops what it has not read, and returns the
// reply, which the caller releases, or the call's error. The stream is then closed.
func (s *Stream) Finish() (*Message, error) {
	if s.call == nil {
		return nil, errNotTheCaller
	}
	defer s.Close()
	_ = s.CloseSend() // The outcome says why, if that failed.
	for m, err := s.Receive(); err == nil; m, err = s.Receive() {
		m.Release()
	}
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	for !s.ended {
		if err := s.waitLocked(&s.reader); err != nil {
			return nil, err
		}
	}
	reply := s.reply
	s.reply = nil
	if reply == nil {
		return nil, s.failureLocked()
	}
	reply.body.Claim()
	return &reply.Message, nil
}

// Close cancels the caller's stream, unless it has ended, and frees what was not read. The end
// of its context does the same. For the handler it is CloseSend.
func (s *Stream) Close() error {
	if s == nil || s.call == nil {
		return s.CloseSend()
	}
	s.giveUp(errStreamClosed, false)
	return nil
}

func (s *Stream) giveUp(cause error, expired bool) {
	if ended := s.discard(cause); !ended {
		s.conn.withdraw(s.call, cause, expired)
	}
}

// discard frees what has not been read, and all that is still to come.
func (s *Stream) discard(cause error) (ended bool) {
	s.conn.mu.Lock()
	unread, reply, unwatch, ended := s.unread, s.reply, s.unwatch, s.ended
	s.unread, s.reply = unreadMessages{}, nil
	if s.discarded == nil {
		s.discarded = cause
	}
	s.wakeLocked()
	s.conn.mu.Unlock()

	if unwatch != nil {
		unwatch()
	}
	if reply != nil {
		reply.drop(applicationRef)
	}
	for !unread.empty() {
		in, _ := unread.pop()
		in.drop(applicationRef)
	}
	return ended
}

// end says that the call is over. What has arrived can still be read.
func (s *Stream) end(reply *inbound, err error) {
	c := s.conn
	c.mu.Lock()
	if !s.ended {
		s.ended, s.err = true, err
		if s.discarded == nil {
			s.reply, reply = reply, nil
		}
		s.in.Close()
		if s.request != nil {
			delete(c.streams.theirs, s.tid)
		}
		s.wakeLocked()
	}
	c.mu.Unlock()
	if reply != nil {
		reply.drop(applicationRef)
	}
}

// failureLocked returns the error of using a stream that has ended or been discarded.
func (s *Stream) failureLocked() error { return neverEOF(cmp.Or(s.err, s.discarded, io.ErrClosedPipe)) }

func neverEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return cutShort{err}
	}
	return err
}

// cutShort is an error that wraps a socket's io.EOF, with that turned into io.ErrUnexpectedEOF.
// A reader would otherwise take a peer that has died for one that has sent everything.
type cutShort struct{ cause error }

func (e cutShort) Error() string      { return e.cause.Error() }
func (e cutShort) As(target any) bool { return errors.As(e.cause, target) }

func (e cutShort) Is(target error) bool {
	return target == io.ErrUnexpectedEOF || target != io.EOF && errors.Is(e.cause, target)
}

func (s *Stream) wakeLocked() {
	s.reader.wake()
	s.writer.wake()
	if s.stopSend != nil {
		s.stopSend()
	}
}

// stopSendLocked has stop called once the stream is over.
func (s *Stream) stopSendLocked(stop context.CancelFunc) {
	s.stopSend = stop
	if s.ended || s.discarded != nil {
		stop()
	}
}

func (w *streamWaiter) wake() {
	if w.asleep {
		w.asleep = false
		w.signal.Fire()
	}
}

// waitLocked waits for news. It lets go of the lock meanwhile.
func (s *Stream) waitLocked(w *streamWaiter) error {
	switch {
	case w.waiting:
		return errStreamShared
	case callerIsOnLoop():
		return errWaitOnLoop
	}
	w.waiting, w.asleep = true, true
	s.conn.mu.Unlock()
	_ = s.conn.worker.loop.Await(context.Background(), &w.signal, nil) // The end of s.ctx fires it too.
	s.conn.mu.Lock()
	w.waiting = false
	return nil
}
