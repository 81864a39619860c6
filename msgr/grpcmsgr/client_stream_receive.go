package grpcmsgr

import (
	"io"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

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

// receiveValue decodes the next value. If one is required, a good end without it is a fault.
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
