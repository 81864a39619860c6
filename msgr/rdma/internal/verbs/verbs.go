// Package verbs is what the RDMA stack asks of a device. It has two
// implementations: libibverbs, and shared memory.
//
// A [Provider] finds and opens devices. A [Device] registers memory and makes
// completion queues. A [CQ] makes the queue pairs and the shared receive queue
// that complete on it.
//
// # Data calls and control calls
//
// The data calls are those that post, CQ.Poll, Arm, Disarm and Acknowledge, and a
// [Window]'s Bind and Invalidate. For one CQ and all that was made from it, one
// goroutine at a time makes them. They never wait, allocate nothing, and keep none
// of the slices that describe a request. Device.TakeEvents, Device.Clock and the
// calls that only return a field never wait either.
//
// All others are control calls: they find, open, create, connect, register, expose,
// fail or close something. Providers and devices are safe for concurrent use. If a
// device has [Limits.SlowControl], its control calls may wait for firmware, the
// kernel or a peer, and so are made off the loops:
//
//   - from any goroutine, while data calls go on, and while control calls on other
//     queue pairs do;
//   - one at a time for a queue pair, its windows and its rdma_cm id together;
//   - with nothing posted to a queue pair during its Fail or Close.
//
// A call that waits holds no lock that a data call, or a control call on another
// queue pair, needs. Without SlowControl, the control calls of a CQ and of what was
// made from it take turns with its data calls.
package verbs

import (
	"errors"
	"net/netip"
	"time"
)

var (
	// ErrNoDevice means that no usable port matches a Selector.
	ErrNoDevice = errors.New("no RDMA device")
	// ErrUnsupported means that a device cannot do this at all, as opposed to
	// not now.
	ErrUnsupported = errors.New("not supported by the device")
)

// A Provider is a kind of device.
type Provider interface {
	// Find picks an active port and a GID. It sees devices that have come or
	// gone since the last call. An error wraps ErrNoDevice and says, for an
	// operator, what is missing.
	Find(Selector) (Port, error)
	// Open opens a device, with a protection domain of its own.
	Open(name string) (Device, error)
	// RegistrationsMade counts the times that the provider has registered memory,
	// for Device.Register or for QP.Expose. It never waits.
	RegistrationsMade() uint64
}

// A Selector says which port is wanted. Zero fields match anything.
type Selector struct {
	Device string
	Port   uint8
	// GIDIndex, if not nil, overrides the choice by Local.
	GIDIndex *int
	// Local is the address of our end of the connection.
	Local netip.Addr
	// CM says that rdma_cm will connect, so that an iWARP port will do.
	CM bool
}

// A Port is one source address on a device.
type Port struct {
	Device   string
	Number   uint8
	GIDIndex int
	GID      GID
	LID      uint16
	MTU      int // active, in bytes
	// PKeyIndex is where the port's table has the InfiniBand partition of the
	// local address.
	PKeyIndex int
}

// A GID is a port's global address.
type GID [16]byte

// A Device is an open device.
type Device interface {
	Limits() Limits

	// Register makes memory usable in a Segment until Deregister. Being over
	// the memlock limit wraps syscall.ENOMEM.
	Register(mem Memory, access Access) (Registration, error)
	Deregister(Registration) error

	CreateCQ(CQConfig) (CQ, error)

	// EventFD is readable while TakeEvents has something to return.
	EventFD() int
	// TakeEvents appends the pending events to dst, already acknowledged.
	TakeEvents(dst []Event) []Event

	// Clock reads the clock that stamps completions, if there is one.
	Clock() (now time.Duration, ok bool)

	// Close is called after all that was made from the device is closed.
	Close() error
}

// Limits says what a device can do.
type Limits struct {
	MaxSegments  int // in one send
	MaxDepth     int // of a queue pair's send or receive queue
	MaxCQDepth   int
	MaxSRQDepth  int // zero if there are no shared receive queues
	MaxReads     int // in progress on a queue pair, in either role; zero forbids READ
	Vectors      int // completion vectors
	PinsMemory   bool
	ExposedSinks bool // the target of a READ needs RemoteWrite, as on iWARP

	// MapsFiles says that the device gives peers the file that a Memory names.
	MapsFiles bool
	// SlowControl says that control calls may wait: see the package's comment.
	SlowControl bool
	// Windows says that the device claims type 2 memory windows.
	Windows bool
	// DoubtfulWindows says that a window's key is not known to open only the window.
	DoubtfulWindows bool
	// NoDrainEvent says that QPDrained cannot be counted on. Nothing then tells
	// which receives a failed queue pair took from an SRQ, so none should be used.
	NoDrainEvent bool
	// EarlySendCompletion says that a send may complete before the peer has it, as
	// on iWARP, so that closing the queue pair could still lose it.
	EarlySendCompletion bool
}

// Memory is a range to register. It lies outside the Go heap.
type Memory struct {
	Bytes []byte
	// If InFile is set, Bytes maps the memory file FD from Offset, and any peer may
	// read all of that file. The descriptor stays the caller's.
	InFile bool
	FD     int
	Offset int64
}

// Access is what a registration allows besides local reading.
type Access uint8

// The kinds of access. Remote reading is granted by [QP.Expose] or a [Window].
const (
	LocalWrite Access = 1 << iota
	RemoteWrite
	// BindWindows lets windows be bound to the memory. It needs Limits.Windows.
	BindWindows
	// RelaxedOrdering lets the bus reorder the device's accesses to the memory,
	// though not past a completion. It is a wish, and never makes Register fail.
	RelaxedOrdering
)

// A Key names a registration, locally or to a peer.
type Key uint32

// A Registration is registered memory.
type Registration struct {
	Key    Key
	Handle uintptr // the provider's own
}

// An Event is something that happened to a device, outside any completion.
type Event struct {
	Kind  EventKind
	Port  uint8    // for PortDown
	Queue QueueID  // for QueueFailed
	QP    QPNumber // for QPFailed and QPDrained
	Cause string   // the device's own name for it
}

// EventKind says what an Event is about. Providers drop the kinds not listed.
type EventKind uint8

const (
	// DeviceFailed means that the device is broken or has been removed.
	DeviceFailed EventKind = iota + 1
	// PortDown leaves the port's queue pairs as they are, but useless.
	PortDown
	// QueueFailed means that a CQ has overrun, or that it or its SRQ is broken.
	QueueFailed
	// QPFailed means that a queue pair has entered the error state.
	QPFailed
	// QPDrained means that a failed queue pair will take no more receives from
	// its SRQ: "last WQE reached".
	QPDrained
)
