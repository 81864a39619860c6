package grpcmsgr

import (
	"errors"
	"io"
	"sync/atomic"

	"google.golang.org/grpc/status"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// A linkStream is an attempt on one of the messenger's conns.
type linkStream struct {
	call   *clientCall
	link   *link
	stream *msgr.Stream
	// first is the value that brought the header, until it is received.
	first    atomic.Pointer[msgr.Message]
	isClosed atomic.Bool
	// outcome and last are the status and the metadata of the answer, once that has come.
	outcome error
	last    msgr.Metadata
}

func (l *link) open(c *clientCall, opening *openingValue) (attempt, error) {
	s, err := l.openStream(c, opening)
	if _, hasStatus := status.FromError(err); !hasStatus {
		_, err = c.failure(err)
	}
	if err != nil {
		return nil, err
	}
	c.mayHaveRun = true
	return s, nil
}

// openStream returns a status error, or the messenger's as it is.
func (l *link) openStream(c *clientCall, opening *openingValue) (*linkStream, error) {
	d, t := c.newDraft(), typeOpen
	defer d.free()
	if opening != nil {
		d.message.Data, t = opening.encoded, typeOpenWithValue
	}
	if err := l.address(c, d, t); err != nil {
		return nil, err
	}
	stream, err := l.conn.OpenStream(c.ctx, &d.message)
	if err != nil {
		return nil, err
	}
	return &linkStream{call: c, link: l, stream: stream}, nil
}

func (s *linkStream) send(v any) (size int, err error) {
	d := s.call.newDraft()
	defer d.free()
	if err := s.link.encode(s.call, d, v); err != nil {
		return 0, err
	}
	d.message.Type = typeValue
	err = s.stream.Send(&d.message)
	if err == nil {
		return d.size, nil
	}
	if _, failure := s.call.failure(err); isRefusal(failure) || errors.Is(err, msgr.ErrTooLarge) {
		return 0, failure
	}
	return 0, io.EOF
}

func (s *linkStream) closeSend() { _ = s.stream.CloseSend() } // If the stream has failed, receive says so.

func (s *linkStream) awaitHeader() (msgr.Metadata, error) {
	m, err := s.next()
	if err != nil {
		if hasHeader(s.last) {
			return s.last, nil
		}
		return nil, err
	}
	header := m.Metadata
	if m.Type == typeHeader {
		m.Release()
		return header, nil
	}
	if s.first.Store(m); s.isClosed.Load() {
		s.dropFirst()
	}
	return header, nil
}

func (s *linkStream) receive(v any) (size int, err error) {
	m := s.first.Swap(nil)
	if m == nil {
		if m, err = s.next(); err != nil {
			return 0, err
		}
	}
	defer m.Release()
	return len(m.Data), s.call.settings.encoder.decode(m, v)
}

// next returns the next message, which the caller releases, or else the outcome.
func (s *linkStream) next() (*msgr.Message, error) {
	if s.outcome != nil {
		return nil, s.outcome
	}
	m, err := s.stream.Receive()
	if err == nil {
		return m, nil
	}
	if isEOF(err) {
		m, err = s.stream.Finish()
	}
	if err != nil {
		s.last, s.outcome = s.call.failure(err)
	} else {
		s.last, s.outcome = m.Metadata, io.EOF
		m.Release()
	}
	return nil, s.outcome
}

func (s *linkStream) trailer() msgr.Metadata { return s.last }

func (s *linkStream) close() {
	// The end of its context closes it too, and tells the server whether that was the deadline.
	if s.call.ctx.Err() == nil {
		_ = s.stream.Close()
	}
	s.isClosed.Store(true)
	s.dropFirst()
}

func (s *linkStream) dropFirst() {
	if m := s.first.Swap(nil); m != nil {
		m.Release()
	}
}
