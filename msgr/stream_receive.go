package msgr

import (
	"errors"
	"io"
	"iter"
	"time"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/dispatch"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/fifo"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
)

// pacedTrip is the longest round trip over which ReadInto has the sender wait for each buffer.
const pacedTrip = 2 * time.Millisecond

// An inflow is the receiving half of a stream.
type inflow struct {
	// window holds each message until the reader has taken it.
	window room.StreamWindow
	// begun, unless it is nil, is a message that has been read in part. It comes before the rest.
	begun  *received
	unread fifo.Queue[*received]

	landing *landing
	// paced says that the reader gives room only as it asks, for the bytes of its landing.
	paced bool
	// closed says that the caller has called CloseSend.
	closed bool

	// checking says that checkReader is due, and wait is what that has begun, or nil.
	checking bool
	wait     *dispatch.Wait
}

func (in *inflow) empty() bool { return in.begun == nil && in.unread.Len() == 0 }

// pop takes the next message.
func (in *inflow) pop() (m *received) {
	if m, in.begun = in.begun, nil; m == nil {
		m = *in.unread.At(0)
		in.unread.Drop()
		in.window.Release(room.One(int(m.size)))
	}
	return m
}

func (in *inflow) discard() {
	for !in.empty() {
		in.pop().drop(applicationRef)
	}
	in.unread = fifo.Queue[*received]{}
	in.window.Trim()
}

// Receive waits for the next message, which belongs to the caller. After the last it returns the
// call's error, or else [io.EOF]: at the caller's end if the handler has succeeded, and at the
// handler's if the caller has called CloseSend.
func (s *Stream) Receive() (*Message, error) {
	in, err := s.next()
	if err != nil {
		return nil, err
	}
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
		if err == nil && n < len(in.Data) {
			err = io.ErrShortWrite
		}
		total += int64(n)
		s.consume(in, n)
		if err != nil {
			return total, err
		}
	}
}

// ReadInto fills dst with the next bytes of Data, and returns what [io.ReadFull] would. On RDMA, or
// if the round trip is under 2 ms, the sender is given room for only that much, so that the bytes can
// land there with no copy: on TCP in crc mode, and by READ if dst is from the pool or an adopted region.
// When it returns, nothing can still write to dst.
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
	s.in.paced = c.status.roundTrip < pacedTrip || c.status.info.Provider != "" // RDMA only seems far, on a busy host.
	in, err := s.takeLocked()
	if in == nil && err == nil && s.in.landing != nil {
		err = errStreamShared
	}
	if in != nil || err != nil {
		c.mu.Unlock()
		if in != nil {
			n = s.copyOut(dst.Bytes(), in)
		}
		return n, err
	}
	l := &landing{place: dst}
	s.in.landing = l
	s.reviewLocked(true)
	for err == nil && l.filled < dst.Len() && s.in.empty() && s.endOfInputLocked() == nil {
		err = s.awaitInputLocked()
	}
	l.closed = true
	c.mu.Unlock()

	l.takeBack(c)
	c.mu.Lock()
	defer c.mu.Unlock()
	s.in.landing = nil
	return l.filled, err
}

// next waits for a message.
func (s *Stream) next() (*received, error) {
	if s == nil {
		return nil, errNoStream
	}
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	s.in.paced = false
	for {
		if in, err := s.takeLocked(); in != nil || err != nil {
			return in, err
		}
		s.reviewLocked(true)
		if s.request != nil && s.out.closed {
			defer time.AfterFunc(room.StallTime, s.warnOfHalfClose).Stop()
		}
		if err := s.awaitInputLocked(); err != nil {
			return nil, err
		}
	}
}

// awaitInputLocked waits for news for the reader. A handler that waits long for its caller gives up
// its slot. Most waits are too short to be worth a timer each, so they share one.
func (s *Stream) awaitInputLocked() error {
	if s.request != nil && !s.in.checking {
		s.in.checking = true
		time.AfterFunc(dispatch.Grace, s.checkReader)
	}
	err := s.waitLocked(&s.reader)
	s.in.wait.End()
	s.in.wait = nil
	return err
}

func (s *Stream) checkReader() {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	if s.in.checking = false; s.reader.waiting && s.in.wait == nil {
		s.in.wait = s.request.beginWait(nil)
	}
}

func (s *Stream) warnOfHalfClose() {
	c, t := s.conn, label(s.request.in.messageType, s.request.typeName())
	if m := c.messenger; m.faults.IsNews(fault{what: faultHalfClose, subject: t}) {
		c.describe(m.log.Warn()).Str("type", t).Msg("a handler has called CloseSend and waits for its caller, " +
			"who reads io.EOF only once the handler has succeeded: mark the end with a message of your own")
	}
}

// takeLocked returns the next message, or why there will be none, or neither.
func (s *Stream) takeLocked() (*received, error) {
	if s.in.empty() {
		return nil, s.endOfInputLocked()
	}
	in := s.in.pop()
	s.reviewLocked(false)
	return in, nil
}

// endOfInputLocked returns why no more messages will arrive, or nil if some may.
func (s *Stream) endOfInputLocked() error {
	switch {
	case s.discarded != nil:
		return s.failureLocked()
	case s.in.closed, s.ended && s.err == nil && s.call != nil:
		return io.EOF
	case s.ended:
		return s.failureLocked()
	}
	return nil
}

func (s *Stream) copyOut(p []byte, in *received) int {
	n := copy(p, in.Data)
	s.consume(in, n)
	return n
}

// consume releases a message whose first n bytes of Data have been read, or puts the rest back.
func (s *Stream) consume(in *received, n int) {
	in.Data = in.Data[n:]
	if len(in.Data) == 0 || !s.putBack(in) {
		in.drop(applicationRef)
	}
}

func (s *Stream) putBack(in *received) (kept bool) {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	if s.discarded != nil || s.in.begun != nil { // The second takes two readers at once.
		return false
	}
	s.in.begun = in
	return true
}
