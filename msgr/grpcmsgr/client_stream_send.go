package grpcmsgr

import (
	"errors"
	"io"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// maxOpeningValue is the most that goes in the message that opens a stream. That message
// takes the server's room for as long as the stream lasts.
const maxOpeningValue = smallData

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

// keepAsOpeningValue lets the only value go with the request, if it is small and that has not left.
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
