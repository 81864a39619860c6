package wire

import "time"

// A Timeout is the time that a call has left, in microseconds. Zero means that it has no
// deadline. Clocks differ between hosts, so the deadline itself does not travel.
type Timeout uint64

const (
	// TimeoutSize is the size of one on the wire.
	TimeoutSize = 6
	maxTimeout  = 1<<(8*TimeoutSize) - 1
)

// TimeoutOf rounds up, so that a handler never gives up before its caller.
func TimeoutOf(left time.Duration) Timeout {
	return Timeout(min(max(left, 0)/time.Microsecond+1, maxTimeout))
}

// Duration undoes TimeoutOf.
func (t Timeout) Duration() time.Duration { return time.Duration(t) * time.Microsecond }

// Append encodes the timeout.
func (t Timeout) Append(b []byte) []byte {
	return le.AppendUint16(le.AppendUint32(b, uint32(t)), uint16(t>>32))
}

// Timeouts is a run of encoded timeouts.
type Timeouts []byte

// Pop takes the first, or returns zero if there is none.
func (ts *Timeouts) Pop() Timeout {
	b := *ts
	if len(b) < TimeoutSize {
		return 0
	}
	*ts = b[TimeoutSize:]
	return Timeout(le.Uint32(b)) | Timeout(le.Uint16(b[4:]))<<32
}

// A Signal is what one end of a call tells the other about it. It is the type of a
// message whose front is a [Load].
type Signal uint16

// The signals. One that is not known is ignored.
const (
	// SignalCancel says that the caller has given up, and SignalExpired that its deadline made it.
	SignalCancel Signal = iota + 1
	SignalExpired
	// SignalWindow says how much may be sent on a stream, counting from its start.
	SignalWindow
	// SignalWant says that a stream's next message, of so many bytes, waits for the window.
	SignalWant
	// SignalEnd says that the sender has no more for the stream.
	SignalEnd
)

// LoadSize is the size of a signal's front.
const LoadSize = 16

// Append encodes the load.
func (l Load) Append(b []byte) []byte {
	return le.AppendUint64(le.AppendUint64(b, l.Bytes), l.Messages)
}

// ParseLoad parses a signal's front.
func ParseLoad(b []byte) (Load, error) {
	if len(b) < LoadSize {
		return Load{}, Malformed("a call's signal has %d bytes, not %d", len(b), LoadSize)
	}
	return Load{min(le.Uint64(b), maxNoteBytes), min(le.Uint64(b[8:]), maxNoteBytes)}, nil
}

// A Status is the middle of an error: its code (1 byte), and whether the call is known
// not to have run (1).
type Status struct {
	Code   uint8
	NotRun bool
}

// Append encodes the status.
func (s Status) Append(b []byte) []byte {
	if s.NotRun {
		return append(b, s.Code, 1)
	}
	return append(b, s.Code, 0)
}

// ParseErrorStatus returns the status in an error's middle. An error with no code has none.
func ParseErrorStatus(middle []byte) (s Status, ok bool) {
	if len(middle) < 2 {
		return Status{}, false
	}
	return Status{middle[0], middle[1] == 1}, true
}
