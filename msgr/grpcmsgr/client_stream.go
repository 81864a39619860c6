package grpcmsgr

import (
	"context"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// A clientStream is a grpc.ClientStream. One goroutine may send while another receives.
//
// The messenger takes none of a stream's messages until a handler has accepted it. So one
// that did not run is simply opened again, with nothing to replay but how it began.
type clientStream struct {
	call clientCall
	desc *grpc.StreamDesc
	// cancel ends call's context, once the stream has ended.
	cancel context.CancelFunc
	// stream is that of the last attempt. Where the client sends just one value, it is nil
	// until that is known.
	stream atomic.Pointer[msgr.Stream]

	// mu guards opening, all of call that changes, and the fields below.
	mu           sync.Mutex
	openingValue []byte // nil for none
	isSendClosed bool
	// outcome is io.EOF or a status error, once the stream has ended.
	outcome error
	// stopWatches lets go of the two contexts that can end the stream.
	stopWatches [2]func() bool

	// These are the sender's.
	hasSentAny, hasSentLast bool

	// These are the receiver's. The first message is read once, by Header or RecvMsg,
	// whichever is first. Header leaves its value in early.
	readFirst sync.Once
	hasHeader bool
	early     []byte
}

// newStream is the innermost grpc.Streamer.
func (c *Client) newStream(ctx context.Context, desc *grpc.StreamDesc, _ *grpc.ClientConn, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	s := &clientStream{call: clientCall{client: c, method: method}, desc: desc}
	s.call.ctx, s.cancel = context.WithCancel(ctx)
	err := s.call.begin(desc, options)
	switch {
	case err != nil:
	case desc.ClientStreams:
		_, err = s.open(nil, nil)
	default: // It opens with its one value, but a server that is not there is reported now.
		_, err = c.dialler.await(s.call.ctx, s.call.settings.waitForReady)
	}
	if err != nil {
		return nil, s.end(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopWatches[0] = context.AfterFunc(s.call.ctx, func() { _ = s.endByContext() })
	s.stopWatches[1] = context.AfterFunc(c.dialler.ctx, func() { _ = s.end(errClientClosed) })
	return s, nil
}

// current returns the stream to use, or else the outcome.
func (s *clientStream) current() (*msgr.Stream, error) {
	// The watch runs a moment after a cancel. Until then, CloseSend could commit what was given up.
	if s.call.ctx.Err() != nil {
		return nil, s.endByContext()
	}
	if stream := s.stream.Load(); stream != nil {
		return stream, nil
	}
	return s.open(nil, nil)
}

// open makes an attempt in place of one that was refused, if no other goroutine has yet.
// Before the first attempt, that one is nil. An error is the stream's outcome.
func (s *clientStream) open(refused *msgr.Stream, cause error) (*msgr.Stream, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.outcome == nil && s.stream.Load() == refused {
		if err := s.openLocked(cause); err != nil {
			s.endLocked(err)
		}
	}
	return s.stream.Load(), s.outcome
}

func (s *clientStream) openLocked(cause error) error {
	if refused := s.stream.Load(); refused != nil {
		_ = refused.Close()
	}
	d, t := s.call.newDraft(), typeOpen
	defer d.free()
	if s.openingValue != nil {
		d.message.Data, t = s.openingValue, typeOpenWithValue
	}
	for {
		if cause != nil {
			if err := s.call.prepareRetry(cause); err != nil {
				return err
			}
		}
		if err := s.call.prepareAttempt(d, t); err != nil {
			return err
		}
		stream, err := s.call.link.conn.OpenStream(s.call.ctx, &d.message)
		if err == nil {
			if s.isSendClosed {
				_ = stream.CloseSend()
			}
			s.stream.Store(stream)
			return nil
		}
		if !deservesRetry(err) {
			_, err = s.call.unpackStatus(err)
			return err
		}
		cause = err
	}
}

// end ends the stream, unless it has ended, and returns its outcome.
func (s *clientStream) end(outcome error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.endLocked(outcome)
	return s.outcome
}

// abort ends the stream for a fault at this end, which it returns.
func (s *clientStream) abort(err error) error {
	_ = s.end(err)
	return err
}

func (s *clientStream) endByContext() error {
	return s.end(status.FromContextError(s.call.ctx.Err()).Err())
}

func (s *clientStream) endLocked(outcome error) {
	if s.outcome != nil {
		return
	}
	s.outcome = outcome
	for _, stop := range s.stopWatches {
		if stop != nil {
			stop()
		}
	}
	// The end of its context closes it too, and tells the server whether that was the deadline.
	if stream := s.stream.Load(); stream != nil && s.call.ctx.Err() == nil {
		_ = stream.Close()
	}
	if isEOF(outcome) {
		outcome = nil
	}
	s.call.end(outcome)
	s.cancel()
}

func (s *clientStream) Context() context.Context { return s.call.ctx }
