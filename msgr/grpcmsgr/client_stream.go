package grpcmsgr

import (
	"context"
	"io"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// An attempt is a stream on one link. Its errors are a refusal, io.EOF, or a status.
type attempt interface {
	// send returns the value's encoded size, or io.EOF if the stream has ended.
	send(v any) (size int, err error)
	closeSend()
	// awaitHeader comes once, before any receive. If it fails, the stream has ended without one.
	awaitHeader() (msgr.Metadata, error)
	receive(v any) (size int, err error)
	// trailer comes after awaitHeader or receive has failed.
	trailer() msgr.Metadata
	// close frees what the end of the RPC's context does not.
	close()
}

// A clientStream is a grpc.ClientStream. One goroutine may send while another receives.
//
// No link takes a stream's values until a server has accepted it. So a stream that is
// refused is simply opened again, with nothing to replay but how it began.
type clientStream struct {
	call clientCall
	desc *grpc.StreamDesc
	// cancel ends call's context, once the stream has ended.
	cancel context.CancelFunc
	// attempt is the last one, until the stream ends. Where the client sends just one value, it
	// is nil until that is known.
	attempt atomic.Pointer[attempt]

	// mu guards opening, all of call that changes, and the fields below.
	mu           sync.Mutex
	opening      *openingValue // nil for none
	isSendClosed bool
	hasHeader    bool
	// outcome is io.EOF or a status error, once the stream has ended.
	outcome error
	// stopWatches lets go of the two contexts that can end the stream.
	stopWatches [2]func() bool

	// These are the sender's.
	hasSentAny, hasSentLast bool

	// These are the receiver's. Header or RecvMsg waits for the header, whichever is first.
	readHeader  sync.Once
	hasReceived bool
}

// An openingValue is a client's only value, which goes with the request to save a round trip.
type openingValue struct {
	value   any
	encoded []byte
}

// newStream is the innermost grpc.Streamer.
func (c *Client) newStream(ctx context.Context, desc *grpc.StreamDesc, _ *grpc.ClientConn, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	s := &clientStream{call: clientCall{client: c, method: method}, desc: desc}
	s.call.ctx, s.cancel = context.WithCancel(ctx)
	err := s.call.begin(desc, options)
	if err == nil && c.balancer == nil {
		err = s.call.findLink(nil)
	}
	if err == nil && (desc.ClientStreams || c.balancer == nil && s.call.link.conn == nil) {
		_, err = s.open(nil, nil)
	}
	if err != nil {
		return nil, s.end(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopWatches[0] = context.AfterFunc(s.call.ctx, func() { _ = s.endByContext() })
	s.stopWatches[1] = context.AfterFunc(c.ctx, func() { _ = s.end(clientClosed.Err()) })
	return s, nil
}

func (s *clientStream) Context() context.Context { return s.call.ctx }

// SendMsg returns io.EOF if the stream has ended, and leaves it to RecvMsg to say why.
func (s *clientStream) SendMsg(v any) error {
	if s.hasSentLast {
		return s.abort(status.Error(codes.Internal, "grpcmsgr: SendMsg after CloseSend"))
	}
	if s.desc.ClientStreams {
		return s.send(v)
	}
	isKept, err := s.keepAsOpeningValue(v)
	if err == nil && !isKept {
		err = s.send(v)
	}
	if err != nil && !isEOF(err) { // Generated code would take io.EOF for the call's error.
		s.hasSentLast = true
		return s.abort(err)
	}
	return s.CloseSend()
}

// keepAsOpeningValue keeps v if it is small, and the request has not left. A request takes the
// server's room for as long as its stream lasts.
func (s *clientStream) keepAsOpeningValue(v any) (isKept bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.attempt.Load() != nil || s.outcome != nil {
		return false, nil
	}
	d := s.call.newDraft()
	defer d.free()
	if err := s.call.settings.encoder.encode(d, v); err != nil || d.size > smallData {
		return false, err
	}
	s.opening = &openingValue{value: v, encoded: append([]byte{}, d.message.Data...)}
	s.call.report.sent(v, d.size)
	return true, nil
}

func (s *clientStream) send(v any) error {
	// The first value waits for the handler to start. grpc-go would have buffered it, so if
	// the stream ends meanwhile, it counts as sent.
	isFirst := !s.hasSentAny && s.call.ctx.Err() == nil
	s.hasSentAny = true
	a, ended := s.current()
	for ended == nil {
		size, err := (*a).send(v)
		switch {
		case err == nil:
			s.call.report.sent(v, size)
			return nil
		case isRefusal(err):
			a, ended = s.open(a, err)
		case isEOF(err):
			ended = err
		default:
			return s.abort(err)
		}
	}
	if err := s.call.checkValue(v); err != nil {
		return s.abort(err)
	}
	if isFirst {
		return nil
	}
	return io.EOF
}

// CloseSend always returns nil, as grpc-go's does.
func (s *clientStream) CloseSend() error {
	if s.hasSentLast {
		return nil
	}
	s.hasSentLast = true
	_, _ = s.current()
	s.mu.Lock()
	defer s.mu.Unlock()
	// A server that has had the opening value waits for no other.
	if s.outcome == nil && s.opening == nil {
		s.isSendClosed = true
		(*s.attempt.Load()).closeSend()
	}
	return nil
}

// Header returns nil if the stream ended without one, and leaves it to RecvMsg to say why.
func (s *clientStream) Header() (metadata.MD, error) {
	s.readHeader.Do(s.awaitHeader)
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.hasHeader {
		return nil, nil
	}
	return unpackMetadata(s.call.header, headerPrefix), nil
}

func (s *clientStream) Trailer() metadata.MD {
	s.mu.Lock()
	defer s.mu.Unlock()
	return unpackMetadata(s.call.trailer, trailerPrefix)
}

func (s *clientStream) awaitHeader() {
	a, ended := s.current()
	for ended == nil {
		header, err := (*a).awaitHeader()
		switch {
		case isRefusal(err):
			a, ended = s.open(a, err)
		case err != nil:
			ended = s.finish(*a, err)
		default:
			s.noteHeader(header)
			return
		}
	}
}

func (s *clientStream) noteHeader(header msgr.Metadata) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.outcome != nil {
		return
	}
	if err := s.call.noteHeader(header); err != nil {
		s.endLocked(err)
	} else {
		s.hasHeader = true
	}
}

func (s *clientStream) RecvMsg(v any) error {
	s.readHeader.Do(s.awaitHeader)
	if err := s.receive(v); err != nil || s.desc.ServerStreams {
		return err
	}
	// The one response counts only if the status after it is good.
	switch err := s.receive(v); {
	case isEOF(err):
		return nil
	case err != nil:
		return err
	}
	return s.end(status.Error(codes.Internal, "grpcmsgr: the server sent two responses, and the method has one"))
}

func (s *clientStream) receive(v any) error {
	a, ended := s.current()
	if ended != nil {
		return ended
	}
	size, err := (*a).receive(v)
	if err != nil {
		return s.finish(*a, err)
	}
	s.hasReceived = true
	s.call.report.received(v, size)
	return nil
}

// current returns the attempt to use, or else the outcome.
func (s *clientStream) current() (*attempt, error) {
	// The watch runs a moment after a cancel. Until then, CloseSend could commit what was given up.
	if s.call.ctx.Err() != nil {
		return nil, s.endByContext()
	}
	if a := s.attempt.Load(); a != nil {
		return a, nil
	}
	return s.open(nil, nil)
}

// open makes an attempt in place of one that was refused, if no other goroutine has yet.
// Before the first attempt, that one is nil. An error is the stream's outcome.
func (s *clientStream) open(refused *attempt, cause error) (*attempt, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.outcome == nil && s.attempt.Load() == refused {
		if err := s.openLocked(cause); err != nil {
			s.endLocked(err)
		}
	}
	return s.attempt.Load(), s.outcome
}

func (s *clientStream) openLocked(refused error) error {
	for {
		a, err := s.newAttemptLocked(refused)
		if isRefusal(err) {
			refused = err
			continue
		}
		if err != nil {
			return err
		}
		if s.isSendClosed {
			a.closeSend()
		}
		s.attempt.Store(&a)
		return nil
	}
}

func (s *clientStream) newAttemptLocked(refused error) (attempt, error) {
	c := &s.call
	if b := c.client.balancer; b != nil {
		defer context.AfterFunc(c.client.ctx, s.cancel)() // It waits for the server, with the lock.
		return b.open(c, s.opening)
	}
	if refused != nil {
		if err := c.findLink(refused); err != nil {
			return nil, err
		}
	}
	if c.link.conn == nil {
		return c.client.dialler.fallback.open(c, s.desc, s.opening)
	}
	return c.link.open(c, s.opening)
}

// finish ends a stream that has no more values, and returns its outcome.
func (s *clientStream) finish(a attempt, outcome error) error {
	if isEOF(outcome) && !s.desc.ServerStreams && !s.hasReceived {
		outcome = status.Error(codes.Internal, "grpcmsgr: the server sent no response")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.outcome == nil {
		s.endLocked(s.call.noteTrailer(a.trailer(), outcome))
	}
	return s.outcome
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
	for _, stop := range s.stopWatches {
		if stop != nil {
			stop()
		}
	}
	if a := s.attempt.Swap(nil); a != nil {
		(*a).close()
	}
	if isEOF(outcome) {
		s.outcome = outcome
		_ = s.call.end(nil)
	} else {
		s.outcome = s.call.end(outcome)
	}
	s.cancel()
}
