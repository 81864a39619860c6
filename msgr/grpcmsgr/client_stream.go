package grpcmsgr

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// maxOpeningValue is the most that goes in the message that opens a stream. That message
// takes the server's room for as long as the stream lasts.
const maxOpeningValue = smallData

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
	if err == nil && desc.ClientStreams {
		_, err = s.open(nil, nil)
	} else if err == nil {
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

// SendMsg returns io.EOF if the stream has ended, and leaves it to RecvMsg to say why.
func (s *clientStream) SendMsg(v any) error {
	if s.hasSentLast {
		return s.abort(status.Error(codes.Internal, "grpcmsgr: SendMsg after CloseSend"))
	}
	d := s.call.newDraft()
	defer d.free()
	if err := s.call.settings.encoder.encode(d, v); err != nil {
		return s.abort(err)
	}
	var err error
	if s.desc.ClientStreams || !s.keepAsOpeningValue(d) {
		err = s.send(d)
	} else if _, ended := s.current(); ended != nil {
		err = io.EOF
	}
	if err == nil {
		s.call.report.sent(v, d.size)
	}
	if !s.desc.ClientStreams && (err == nil || isEOF(err)) {
		return s.CloseSend() // Generated code would take io.EOF for the call's error.
	}
	return err
}

// abort ends the stream for a fault of the sender's, which it returns.
func (s *clientStream) abort(err error) error {
	_ = s.end(err)
	return err
}

func (s *clientStream) keepAsOpeningValue(d *draft) (kept bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if d.size > maxOpeningValue || s.stream.Load() != nil {
		return false
	}
	s.openingValue = append([]byte{}, d.message.Data...)
	return true
}

func (s *clientStream) send(d *draft) error {
	// The first value waits for the handler to start. grpc-go would have buffered it, so if
	// the stream ends meanwhile, it counts as sent.
	isFirst := !s.hasSentAny && s.call.ctx.Err() == nil
	s.hasSentAny, d.message.Type = true, typeValue
	stream, ended := s.current()
	for ended == nil {
		err := stream.Send(&d.message)
		switch {
		case err == nil:
			return nil
		case deservesRetry(err):
			stream, ended = s.open(stream, err)
		case errors.Is(err, msgr.ErrTooLarge):
			return s.abort(localStatus(s.call.ctx, err))
		default:
			ended = err
		}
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
	if s.outcome == nil && s.openingValue == nil {
		s.isSendClosed = true
		_ = s.stream.Load().CloseSend() // If the stream has failed, RecvMsg says so.
	}
	return nil
}

// Header returns nil if the stream ended without one, and leaves it to RecvMsg to say why.
func (s *clientStream) Header() (metadata.MD, error) {
	s.readFirst.Do(func() {
		if m := s.receiveFirst(); m != nil {
			s.early = append([]byte{}, m.Data...) // Nothing would release m if the stream were dropped.
			m.Release()
		}
	})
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

func (s *clientStream) RecvMsg(v any) error {
	err := s.receiveValue(v, !s.desc.ServerStreams)
	if err != nil || s.desc.ServerStreams {
		return err
	}
	// The one response counts only if the status after it is good.
	m, err := s.receive(false)
	if err == nil {
		m.Release()
		return s.end(status.Error(codes.Internal, "grpcmsgr: the server sent two responses, and the method has one"))
	}
	if isEOF(err) {
		return nil
	}
	return err
}

func (s *clientStream) receiveValue(v any, isRequired bool) (err error) {
	var m *msgr.Message
	s.readFirst.Do(func() { m = s.receiveFirst() })
	data := s.early
	s.early = nil
	if data == nil {
		if m == nil {
			if m, err = s.receive(isRequired); err != nil {
				return err
			}
		}
		defer m.Release()
		data = m.Data
	}
	if err := s.call.decode(data, v); err != nil {
		return s.abort(err)
	}
	return nil
}

// receiveFirst waits for the header. It returns the message that brought it, if that has a value.
func (s *clientStream) receiveFirst() *msgr.Message {
	m, err := s.receive(!s.desc.ServerStreams)
	if err != nil {
		return nil
	}
	s.mu.Lock()
	s.noteHeaderLocked(m.Metadata)
	s.mu.Unlock()
	if m.Type == typeHeader {
		m.Release()
		return nil
	}
	return m
}

func (s *clientStream) noteHeaderLocked(md msgr.Metadata) {
	if s.outcome == nil {
		s.hasHeader = true
		s.call.noteHeader(md)
	}
}

// receive returns the next message, which the caller releases, or else the outcome.
func (s *clientStream) receive(isRequired bool) (*msgr.Message, error) {
	stream, ended := s.current()
	for ended == nil {
		m, err := stream.Receive()
		switch {
		case err == nil:
			return m, nil
		case deservesRetry(err):
			stream, ended = s.open(stream, err)
		default:
			ended = s.finish(stream, err, isRequired)
		}
	}
	return nil, ended
}

// finish ends a stream that has no more messages, and returns its outcome.
func (s *clientStream) finish(stream *msgr.Stream, err error, wasValueRequired bool) error {
	var md msgr.Metadata
	if isEOF(err) {
		var reply *msgr.Message
		if reply, err = stream.Finish(); err == nil {
			md = reply.Metadata
			reply.Release()
		}
	}
	switch {
	case err != nil:
		md, err = s.call.unpackStatus(err)
	case wasValueRequired:
		err = status.Error(codes.Internal, "grpcmsgr: the server sent no response")
	default:
		err = io.EOF
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.outcome == nil {
		s.call.trailer = md
	}
	if !s.hasHeader && len(unpackMetadata(md, headerPrefix)) > 0 {
		s.noteHeaderLocked(md)
	}
	s.endLocked(err)
	return s.outcome
}

// isEOF is true of a stream's good end alone. An error that wraps io.EOF is a socket's.
func isEOF(err error) bool { return err == io.EOF } //nolint:errorlint // See above.
