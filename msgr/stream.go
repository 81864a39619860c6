package msgr

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/fairq"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// MaxStreams bounds the streams that each end may have open on a conn.
const MaxStreams = 1 << 16

// smallOpen is the largest request whose stream, once it has begun, takes no room of the conn's.
const smallOpen = 4 * kib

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
	request  *request
	// accepted says that the handler has asked for it.
	accepted atomic.Bool
	// flow is the loop's.
	flow proto.Flow

	reader, writer streamWaiter

	// The conn's lock guards the rest.
	in  inflow
	out outflow
	// started says that the handler has accepted the stream, and that this end knows. Until then
	// neither sends a signal: the caller's could overtake its request, and find no stream.
	started bool
	// tending is its place among the conn's streams that hold room, and ticks counts its time there.
	tending fairq.Node[*Stream]
	ticks   uint8
	// ended says that the call is over, with the reply or with err.
	ended bool
	reply *received
	err   error
	// discarded, unless it is nil, is why messages are no longer kept.
	discarded error
	// unwatch stops watching the caller's ctx.
	unwatch func() bool
}

// A streamWaiter is the goroutine that receives, or the one that sends.
type streamWaiter struct {
	signal eventloop.Signal
	// waiting is set until it has the lock again, and asleep until it is woken. The lock guards both.
	waiting, asleep bool
}

func (w *streamWaiter) wake() {
	if w.asleep {
		w.asleep = false
		w.signal.Fire()
	}
}

// newHandlerStream makes the stream that a request opens.
func newHandlerStream(r *request, first wire.FirstWindow) *Stream {
	c := r.in.conn
	s := &Stream{conn: c, ctx: (*requestContext)(r), tid: r.in.tid, priority: Priority(r.job.Priority), request: r}
	s.in.window = room.NewStreamWindow(c.messenger.streamRoom)
	s.out.credit.Grant(room.FromWire(first.Load()))
	return s
}

// accept starts the handler's end.
func (s *Stream) accept() {
	c, r := s.conn, s.request
	c.mu.Lock()
	defer c.mu.Unlock()
	if s.ended {
		return
	}
	s.started = true
	s.signalLocked(wire.SignalGrant, room.FromWire(s.in.window.Open(c.streams.firstWindow(c)).Load()))
	s.needsTendingLocked()
	if r.in.size <= smallOpen {
		c.mail.errands = append(c.mail.errands, func(proto.Time) { c.driver.inbox.unload(r) })
	}
}

// Context returns the context that the caller gave, or at the handler's end the call's.
func (s *Stream) Context() context.Context {
	if s == nil {
		ctx, cancel := context.WithCancelCause(context.Background())
		cancel(errNoStream)
		return ctx
	}
	return s.ctx
}

// Accepted waits until the handler has taken its end of the stream, or else returns the call's
// error. After nil the stream cannot fail with [ErrNotRun]. It counts as sending.
func (s *Stream) Accepted() error {
	if s == nil {
		return errNoStream
	}
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	for !s.started {
		switch {
		case s.ended:
			return neverEOF(s.err)
		case s.discarded != nil:
			return s.failureLocked()
		}
		if err := s.waitLocked(&s.writer); err != nil {
			return err
		}
	}
	return nil
}

// Finish is for the caller. It calls CloseSend, drops what it has not read, and returns the
// reply or the call's error. The stream is then closed.
func (s *Stream) Finish() (*Message, error) {
	switch {
	case s == nil:
		return nil, errNoStream
	case s.call == nil:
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
	if s.reply = nil; reply == nil {
		return nil, s.failureLocked()
	}
	return &reply.Message, nil
}

// Close cancels the caller's stream, unless it has ended, and frees what was not read. The end
// of its context does the same. For the handler it is CloseSend.
func (s *Stream) Close() error {
	if s == nil || s.call == nil {
		return s.CloseSend()
	}
	s.giveUp(errStreamClosed)
	return nil
}

func (s *Stream) giveUp(cause error) {
	if ended := s.discard(cause); !ended {
		s.conn.withdraw(s.call, cause, s.ctx)
	}
}

// discard frees what has not been read, and all that is still to come. The stream may be nil.
func (s *Stream) discard(cause error) (ended bool) {
	if s == nil {
		return true
	}
	c := s.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	if s.discarded != nil {
		return true
	}
	if s.discarded = cause; s.unwatch != nil {
		s.unwatch()
	}
	if !s.ended && s.call != nil {
		c.streams.opened--
	}
	if s.reply != nil {
		s.reply.drop(applicationRef)
		s.reply = nil
	}
	s.in.discard()
	s.reader.wake()
	s.writer.wake()
	return s.ended
}

// end says that the call is over. What has arrived can still be read.
func (s *Stream) end(reply *received, err error) {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	s.endLocked(reply, err)
}

func (s *Stream) endLocked(reply *received, err error) {
	if !s.ended {
		s.ended, s.err = true, err
		if s.discarded == nil {
			if s.reply, reply = reply, nil; s.call != nil {
				s.conn.streams.opened--
			}
		}
		if s.out.loan != nil {
			s.out.loan.withdrawLocked(nil)
		}
		s.in.window.Revoke()
		s.reader.wake()
		s.writer.wake()
	}
	if reply != nil {
		reply.drop(applicationRef)
	}
}

// dropTraffic runs on the loop, and frees the messages that are on their way to or from a stream that is over.
func (s *Stream) dropTraffic(now proto.Time) {
	d, from := &s.conn.driver, wire.KindHandlerData
	if s.request != nil {
		if from = wire.KindCallerData; s.request.in.epoch != d.epoch {
			return // Its TID may be another call's now.
		}
	}
	d.session.Sender.DropStream(now, &s.flow)
	d.session.Receiver.Discard(wire.TransferID{From: from, TID: uint64(s.tid)})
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
	_ = s.conn.worker.loop.Await(context.Background(), &w.signal, nil) // The end of the call fires it too.
	s.conn.mu.Lock()
	w.waiting = false
	return nil
}
