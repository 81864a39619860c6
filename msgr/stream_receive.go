package msgr

import (
	"errors"
	"io"
	"iter"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
)

// Receive waits for the next message, which the caller releases. After the last it returns
// [io.EOF] if the other end called CloseSend or the handler succeeded, and otherwise the call's
// error.
func (s *Stream) Receive() (*Message, error) {
	in, err := s.next()
	if err != nil {
		return nil, err
	}
	in.body.Claim()
	return &in.Message, nil
}

// All yields each message, and releases it afterwards unless the loop's body has retained it. If
// the stream fails, the last thing that it yields is the error.
func (s *Stream) All() iter.Seq2[*Message, error] {
	return func(yield func(*Message, error) bool) {
		for {
			m, err := s.Receive()
			if err != nil {
				if !errors.Is(err, io.EOF) {
					yield(nil, err)
				}
				return
			}
			more := yield(m, nil)
			m.Release()
			if !more {
				return
			}
		}
	}
}

// Read copies the next bytes of Data.
func (s *Stream) Read(p []byte) (n int, err error) {
	for n == 0 && len(p) > 0 {
		in, err := s.next()
		if err != nil {
			return 0, err
		}
		n = s.copyOut(p, in)
	}
	return n, nil
}

// WriteTo writes each message's Data from where it lies, until the stream's end.
func (s *Stream) WriteTo(w io.Writer) (total int64, err error) {
	for {
		in, err := s.next()
		if errors.Is(err, io.EOF) {
			return total, nil
		}
		if err != nil {
			return total, err
		}
		n, err := w.Write(in.Data)
		total += int64(n)
		s.consume(in, n)
		if err != nil {
			return total, err
		}
	}
}

// ReadInto fills dst with the next bytes of Data, and returns what [io.ReadFull] would. The
// sender is given room for only that much, so that the bytes can land there with no copy: on TCP
// in crc mode, and by READ if dst is from the pool or an adopted region. When it returns,
// nothing can still write to dst.
func (s *Stream) ReadInto(dst chunkpool.Buf) (n int, err error) {
	for n < dst.Len() && err == nil {
		var more int
		more, err = s.readSome(dst.Slice(n, dst.Len()))
		n += more
	}
	switch {
	case n == dst.Len():
		return n, nil
	case n > 0 && errors.Is(err, io.EOF):
		return n, io.ErrUnexpectedEOF
	}
	return n, err
}

// readSome copies a message that has arrived, or else lets the next ones land.
func (s *Stream) readSome(dst chunkpool.Buf) (n int, err error) {
	if s == nil {
		return 0, errNoStream
	}
	c := s.conn
	c.mu.Lock()
	s.paced = true
	in, err := s.takeLocked()
	if in != nil || err != nil {
		c.mu.Unlock()
		if in != nil {
			n = s.copyOut(dst.Bytes(), in)
		}
		return n, err
	}
	if s.landing != nil {
		c.mu.Unlock()
		return 0, errStreamShared
	}
	l := &landing{place: dst}
	s.landing = l
	s.reviewLocked()
	err = s.waitLocked(&s.reader)
	c.mu.Unlock()

	c.takeBack(l)
	c.mu.Lock()
	defer c.mu.Unlock()
	s.landing = nil
	return l.filled, err
}

// next waits for a message.
func (s *Stream) next() (*inbound, error) {
	if s == nil {
		return nil, errNoStream
	}
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	s.paced = false
	for {
		if in, err := s.takeLocked(); in != nil || err != nil {
			return in, err
		}
		s.offerLocked(s.in.Review(true))
		if err := s.waitLocked(&s.reader); err != nil {
			return nil, err
		}
	}
}

// takeLocked returns the next message, or why there will be none, or neither.
func (s *Stream) takeLocked() (*inbound, error) {
	if !s.unread.empty() {
		in, wasBegun := s.unread.pop()
		if !wasBegun {
			s.in.Read(in.size())
		}
		if !s.paced && !s.ended {
			s.offerLocked(s.in.Review(false))
		}
		return in, nil
	}
	switch {
	case s.discarded != nil:
		return nil, s.failureLocked()
	case s.peerClosed, s.ended && s.err == nil && s.call != nil:
		return nil, io.EOF
	case s.ended:
		return nil, s.failureLocked()
	}
	return nil, nil
}

// reviewLocked offers the sender more room, if the reader's state calls for it.
func (s *Stream) reviewLocked() {
	switch l := s.landing; {
	case s.ended || s.request != nil && !s.accepted.Load():
	case !s.paced:
		s.offerLocked(s.in.Review(s.reader.asleep && s.unread.empty()))
	case l != nil && !l.closed && l.filled < l.place.Len() && s.unread.empty():
		s.offerLocked(s.in.ReviewFor(l.place.Len() - l.filled))
	}
}

func (s *Stream) copyOut(p []byte, in *inbound) int {
	n := copy(p, in.Data)
	s.consume(in, n)
	return n
}

// consume releases a message whose first n bytes of Data have been read, or puts the rest back.
func (s *Stream) consume(in *inbound, n int) {
	in.Data = in.Data[n:]
	if len(in.Data) == 0 || !s.putBack(in) {
		in.drop(applicationRef)
	}
}

func (s *Stream) putBack(in *inbound) (kept bool) {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	if s.discarded != nil || s.unread.begun != nil { // The second takes two readers at once.
		return false
	}
	s.unread.begun = in
	return true
}
