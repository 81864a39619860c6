// Package wrlog reads the RDMA stack's work request log, which shows where the
// time of each send, receive and READ went.
//
// The log is off unless the stack's configuration turns it on. It is then a ring
// for each device, with an entry for each request that has completed. An entry
// has up to five times:
//
//	host clock      Posted ─────────────────────────────── Polled
//	device clock    DevicePosted ──── DeviceCompleted ──── DevicePolled
//	                                         └───── CQWait ─────┘
//
// A time that the device cannot give is left out, never estimated.
package wrlog

import (
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// An Opcode is the kind of a work request.
type Opcode string

// The opcodes. A Recv is on the receive queue, and the others on the send queue.
const (
	OpSend Opcode = "send"
	OpRead Opcode = "read"
	OpRecv Opcode = "recv"
)

// A Clock says where a log's device times come from.
type Clock string

// The sources of device times.
const (
	// ClockNone means that the device has no clock, so entries have only host
	// times. So it is with shared memory and Soft-RoCE.
	ClockNone Clock = "none"
	// ClockCard is the card's own counter.
	ClockCard Clock = "card"
)

// An Entry is one completed work request.
type Entry struct {
	// Seq counts the device's completions from 0. Clearing does not reset it.
	Seq       uint64 `json:"seq"`
	QueuePair uint32 `json:"queue_pair"`
	Opcode    Opcode `json:"opcode"`
	// ID is the request's index in its send queue, or, for a receive, its
	// sequence number on the queue pair, from 1.
	ID    uint64 `json:"id"`
	Bytes int    `json:"bytes"`
	// Error is empty if the request succeeded.
	Error string `json:"error,omitempty"`
	// Unsignalled marks a send that had no completion of its own. It is logged
	// when a later completion retires it, and has that one's poll times.
	Unsignalled bool `json:"unsignalled,omitempty"`

	// Posted and Polled are host times, counted from [Dump.Start].
	Posted time.Duration `json:"posted_ns"`
	Polled time.Duration `json:"polled_ns"`

	// These are on the device's clock, whose origin is its own. Zero means
	// unknown.
	DevicePosted    time.Duration `json:"device_posted_ns,omitempty"`
	DeviceCompleted time.Duration `json:"device_completed_ns,omitempty"`
	DevicePolled    time.Duration `json:"device_polled_ns,omitempty"`

	// PostToPoll is Polled less Posted. For a receive that is mostly the wait
	// for the peer to send.
	PostToPoll time.Duration `json:"post_to_poll_ns"`
	// CQWait is how long the completion lay in its queue, or nil if unknown.
	CQWait *time.Duration `json:"cq_wait_ns,omitempty"`
}

// A Dump is one device's log at one moment. It is meant for encoding/json too.
type Dump struct {
	Provider string    `json:"provider"`
	Device   string    `json:"device"`
	Start    time.Time `json:"start"`
	Clock    Clock     `json:"clock"`
	Capacity int       `json:"capacity"`
	// Entries are consecutive, oldest first, and end with the newest that
	// there was when the dump began.
	Entries []Entry `json:"entries"`
}

// A keeper is a network that keeps logs.
type keeper interface {
	WorkRequestLogs() []Dump
	ClearWorkRequestLogs()
}

// Read dumps the log of each device that network uses, looking inside networks
// that are made of others. It returns nothing if the log is off. Any goroutine
// may call it, and traffic goes on meanwhile.
func Read(network msgr.Network) (dumps []Dump) {
	visit(network, func(k keeper) { dumps = append(dumps, k.WorkRequestLogs()...) })
	return dumps
}

// Clear empties the logs that [Read] would dump.
func Clear(network msgr.Network) { visit(network, keeper.ClearWorkRequestLogs) }

func visit(network msgr.Network, fn func(keeper)) {
	switch network := network.(type) {
	case keeper:
		fn(network)
	case interface{ Unwrap() []msgr.Network }:
		for _, inner := range network.Unwrap() {
			visit(inner, fn)
		}
	}
}
