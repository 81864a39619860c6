package wire

import "time"

// A Timeout is the time that a call has left, in microseconds. Zero means that it has no
// deadline. Clocks differ between hosts, so the deadline itself does not travel.
type Timeout uint64

// maxTimeout fills the six bytes that a header has for it.
const maxTimeout = 1<<48 - 1

// TimeoutOf rounds up, so that a handler never gives up before its caller.
func TimeoutOf(left time.Duration) Timeout {
	return Timeout(min(max(left, 0)/time.Microsecond+1, maxTimeout))
}

// Duration undoes TimeoutOf.
func (t Timeout) Duration() time.Duration { return time.Duration(t) * time.Microsecond }

// A FirstWindow says how much a stream's handler may send before it has heard more from the
// caller. Zero is nothing.
type FirstWindow uint8

// MaxFirstWindow is the largest.
const MaxFirstWindow FirstWindow = 10

// Load returns 64 KiB and 128 messages for the least window, and twice the bytes for each after it.
func (w FirstWindow) Load() Load {
	if w == 0 {
		return Load{}
	}
	bytes := uint64(64<<10) << (min(w, MaxFirstWindow) - 1)
	return Load{bytes, max(128, bytes>>14)}
}

// A Signal is what one end of a call tells the other about it. It is the type of a
// message whose front is a [Load].
type Signal uint16

// The signals. One that is not known is ignored.
const (
	// SignalCancel says that the caller has given up, and SignalExpired that its deadline made it.
	SignalCancel Signal = iota + 1
	SignalExpired
	// SignalGrant lets a stream's sender send so much more.
	SignalGrant
	// SignalAsk says that a stream's next message, of so many bytes, does not fit its window.
	SignalAsk
	// SignalReturn gives back a part of a window that has gone unused.
	SignalReturn
	// SignalEnd says that the caller has no more for the stream.
	SignalEnd
)

// PassesData reports whether the signal may overtake the messages of its stream.
func (s Signal) PassesData() bool { return s <= SignalGrant }

// Load is an amount of messages.
type Load struct{ Bytes, Messages uint64 }

// LoadSize is the size of a signal's front.
const LoadSize = 16

// maxSignal keeps sums of signals far from overflow.
const maxSignal = 1 << 32

// Append encodes the load.
func (l Load) Append(b []byte) []byte {
	return le.AppendUint64(le.AppendUint64(b, l.Bytes), l.Messages)
}

// ParseLoad parses a signal's front.
func ParseLoad(b []byte) (Load, error) {
	if len(b) < LoadSize {
		return Load{}, Malformed("a call's signal has %d bytes, not %d", len(b), LoadSize)
	}
	return Load{min(le.Uint64(b), maxSignal), min(le.Uint64(b[8:]), maxSignal)}, nil
}

// A Refusal says why a call did not run. Zero means that it may have.
type Refusal uint8

// The refusals.
const (
	RefusedUnhandled Refusal = iota + 1
	RefusedGoingAway
	RefusedOverloaded
)

// A Status is the middle of an error: a byte each for its code and its refusal.
type Status struct {
	Code    uint8
	Refusal Refusal
}

// Append encodes the status.
func (s Status) Append(b []byte) []byte { return append(b, s.Code, byte(s.Refusal)) }

// ParseErrorStatus returns the status in an error's middle. It is zero if the receiver's limit
// left no room for one.
func ParseErrorStatus(middle []byte) Status {
	if len(middle) < 2 {
		return Status{}
	}
	return Status{middle[0], Refusal(middle[1])}
}
