// Package bench measures and verifies a stack of your own, as msgrbench does the
// built-in ones. A client sends requests of one size, and a server answers each with
// eight bytes, as a storage daemon answers a write.
package bench

import (
	"context"
	"time"

	harness "github.com/asyncmsgr/asyncmsgr/internal/bench"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// A Size is the length of a payload in bytes.
type Size = harness.Size

// Units of [Size].
const (
	KiB = harness.KiB
	MiB = harness.MiB
)

// A Result is what msgrbench prints with --json. internal/bench/result.go explains its fields.
type Result = harness.Result

// A Server answers requests at each address that it is told to Listen on, until Close.
type Server = harness.Server

// Messenger is what to measure. Give both ends the same.
type Messenger struct {
	Stack msgr.Stack
	// Config is used as it is, but for Dispatcher, OnEvent and Policy.
	Config msgr.Config
	// Lossless makes conns reconnect and replay.
	Lossless bool
}

// NewServer returns a server that is not listening yet.
func (m Messenger) NewServer() (Server, error) { return m.system().NewServer() }

func (m Messenger) system() harness.System {
	return harness.Messenger{Stack: m.Stack, Config: m.Config, Lossless: m.Lossless}
}

// A Workload is the load of one [Run].
type Workload struct {
	// Size is the length of each payload, up to 256 MiB.
	Size Size
	// Window is the most requests in flight on each of Conns conns. For both, zero means 1.
	Window, Conns int
	// Duration is how long to send for. Zero means 5 s, unless there is a Count.
	Duration time.Duration
	// Count, if not zero, is how many requests to send on all conns together.
	Count int64
	// Verify makes both ends check every sequence number and every byte.
	Verify bool
}

// Run warms up, and then measures w against the server at addr. If the run breaks off
// after it has connected, or finds faults, the error comes with the figures so far.
func Run(ctx context.Context, m Messenger, addr string, w Workload) (Result, error) {
	return harness.Run(ctx, m.system(), addr, harness.Workload{
		Size: w.Size, Window: w.Window, Conns: w.Conns, Duration: w.Duration, Count: w.Count, Verify: w.Verify,
	})
}
