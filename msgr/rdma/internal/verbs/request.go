package verbs

import (
	"strconv"
	"time"
)

// A RequestID is the caller's name for a work request, repeated in its
// completion.
type RequestID uint64

// A Segment is a range of registered memory. It is never empty.
type Segment struct {
	Bytes []byte
	Key   Key
}

// A Send is one message: Inline, or Segments, or with neither an empty one.
type Send struct {
	ID RequestID
	// Inline may be any memory, and is copied before PostSends returns.
	Inline   []byte
	Segments []Segment
	// Signalled asks for a completion. A send that fails may get one anyway.
	Signalled bool
}

// A Receive is a buffer for one message.
type Receive struct {
	ID   RequestID
	Into Segment
}

// A Read fills Into from the peer's exposed memory.
type Read struct {
	ID   RequestID
	Into Segment
	From Remote
}

// A Completion ends a work request. Unless Status is Success, only ID and QP
// mean anything besides.
type Completion struct {
	ID     RequestID
	QP     QPNumber
	Length uint32 // of a received message
	Status Status
	Op     Op
	// Overflow, unless it is zero, is where the message is: see CQConfig.
	Overflow Overflow
	// DeviceTime is on the clock of Device.Clock, and zero if unknown.
	DeviceTime time.Duration
}

// An Overflow is the caller's name for space that it gave during one Poll.
type Overflow uint16

// Op is a kind of work request.
type Op uint8

// The kinds of work request. OpOther is one that we never post, such as a peer's
// WRITE with immediate data.
const (
	OpOther Op = iota
	OpSend
	OpReceive
	OpRead
	OpWindow // a bind or an invalidation
)

// Status is how a work request ended, numbered as enum ibv_wc_status. Anything
// but Success puts the queue pair in the error state.
type Status uint8

// The statuses that have a meaning on a reliable queue pair.
const (
	Success              Status = 0
	LocalLengthError     Status = 1
	LocalOperationError  Status = 2
	LocalProtectionError Status = 4
	Flushed              Status = 5
	WindowBindError      Status = 6
	BadResponse          Status = 7
	LocalAccessError     Status = 8
	RemoteInvalidRequest Status = 9
	RemoteAccessError    Status = 10
	RemoteOperationError Status = 11
	RetriesExceeded      Status = 12
	ReceiverNotReady     Status = 13

	// These are shared memory's own.
	CannotMapPeer Status = 128
	PeerCannotMap Status = 129
)

var statusText = map[Status]string{
	Success:              "success",
	LocalLengthError:     "a message is longer than the buffer posted for it",
	LocalOperationError:  "the device refused a work request",
	LocalProtectionError: "a buffer is not registered",
	Flushed:              "the queue pair is in the error state",
	WindowBindError:      "the device refused to bind or invalidate a memory window",
	BadResponse:          "the peer's device gave a bad response",
	LocalAccessError:     "a buffer's registration forbids the access",
	RemoteInvalidRequest: "the peer's device refused a request, perhaps as too long",
	RemoteAccessError:    "the peer's memory is not exposed",
	RemoteOperationError: "the peer's device failed a request",
	RetriesExceeded:      "the peer does not answer",
	ReceiverNotReady:     "the peer has no receive posted",
	CannotMapPeer:        "cannot map the peer's pool: raise the limit on address space (ulimit -v)",
	PeerCannotMap:        "the peer cannot map our pool: raise its limit on address space (ulimit -v)",
}

func (s Status) String() string {
	if text, ok := statusText[s]; ok {
		return text
	}
	return "work completion status " + strconv.Itoa(int(s))
}
