package bench

import (
	"cmp"
	"errors"
	"fmt"
	"time"
)

// Dispatch says where a client handles its replies.
type Dispatch string

// The ways to dispatch.
const (
	// Fast handles a reply where it is read: for the messenger, on the loop.
	Fast Dispatch = "fast"
	// Queued handles it off the loop.
	Queued Dispatch = "queued"
	// Call makes blocking calls, from one goroutine for each window slot.
	Call Dispatch = "call"
	// Concurrent is for a server alone: that of a [Daemon].
	Concurrent Dispatch = "concurrent"
)

// Bounds of a [Workload].
const (
	maxWindow = 1 << 17
	maxRate   = 1_000_000_000
	// maxDuration keeps a flow within its sequence numbers.
	maxDuration = 7 * 24 * time.Hour
)

// A Workload is the load of one [Run].
type Workload struct {
	// Size is the length of each payload.
	Size Size
	// Mixed varies the payloads from nothing up to Size, with about as many in
	// each power of two.
	Mixed bool
	// Window is the most requests in flight on each conn. Zero means 1, or in
	// an open loop 1024 (64 for [Call]).
	Window int
	// Conns is the number of conns. Zero means 1.
	Conns int
	// Dispatch is zero for [Fast].
	Dispatch Dispatch
	// Load, unless zero, makes the requests a daemon's calls. It needs [Call].
	Load Load

	// Duration is how long to send for. Zero means 5 s, unless there is a Count.
	Duration time.Duration
	// Count, if not zero, is how many requests to send on all conns together.
	Count int64
	// Warmup is how long to send before measuring. Zero means a quarter of
	// Duration, but no more than 200 ms; negative means no warm-up.
	Warmup time.Duration
	// Rate, if not zero, opens the loop: this many requests fall due each
	// second, and a request's latency counts from when it was due.
	Rate int
	// Idle sends nothing, and measures what the open conns cost.
	Idle bool

	// Verify makes both ends check every sequence number and every byte.
	Verify bool
	// Timeout fails a run that gets no reply for this long. Zero means a minute.
	Timeout time.Duration
	// Progress, if not nil, is called a few times a second while Run measures,
	// with the part of the work that is done and the replies so far.
	Progress func(part float64, replies int64)
}

// Validate says what is wrong with w, if anything.
func (w Workload) Validate() error {
	w = w.withDefaults()
	switch {
	case w.Size < 0 || w.Size > MaxSize:
		return fmt.Errorf("size %d is not between 0 and %v", w.Size, MaxSize)
	case w.Window < 1 || w.Window > maxWindow:
		return fmt.Errorf("window %d is not between 1 and %d", w.Window, maxWindow)
	case w.Conns < 1 || w.Conns > maxFlows:
		return fmt.Errorf("conns %d is not between 1 and %d", w.Conns, maxFlows)
	case w.Dispatch != Fast && w.Dispatch != Queued && w.Dispatch != Call:
		return fmt.Errorf("dispatch %q is not fast, queued or call", w.Dispatch)
	case w.Dispatch == Call && w.Conns*w.Window > maxFlows:
		return fmt.Errorf("%d conns with %d callers each are over the limit of %d callers", w.Conns, w.Window, maxFlows)
	case w.Count < 0 || w.Count > maxSequence/2:
		return fmt.Errorf("count %d is not between 1 and %d", w.Count, maxSequence/2)
	case w.Duration < 0 || w.Duration > maxDuration:
		return fmt.Errorf("duration %v is not between 0 and %v", w.Duration, maxDuration)
	case w.Count != 0 && w.Duration != 0:
		return errors.New("give a duration or a count, not both")
	case w.Rate < 0 || w.Rate > maxRate:
		return fmt.Errorf("rate %d is not between 1 and %d", w.Rate, maxRate)
	case w.Idle && (w.Count != 0 || w.Rate != 0):
		return errors.New("idle conns have no count or rate")
	case w.Load != Load{} && (w.Dispatch != Call || w.Size < taskLen || w.Verify || w.Mixed):
		return fmt.Errorf("a load is calls of one size, at least %d B, and cannot be verified", taskLen)
	case w.Timeout < 0:
		return fmt.Errorf("timeout %v is negative", w.Timeout)
	}
	return nil
}

func (w Workload) withDefaults() Workload {
	w.Dispatch = cmp.Or(w.Dispatch, Fast)
	switch {
	case w.Rate == 0:
		w.Window = cmp.Or(w.Window, 1)
	case w.Dispatch == Call:
		w.Window = cmp.Or(w.Window, 64)
	default:
		w.Window = cmp.Or(w.Window, 1024)
	}
	w.Conns = cmp.Or(w.Conns, 1)
	if w.Count == 0 {
		w.Duration = cmp.Or(w.Duration, 5*time.Second)
	}
	w.Warmup = cmp.Or(w.Warmup, min(cmp.Or(w.Duration/4, time.Second), 200*time.Millisecond))
	w.Timeout = cmp.Or(w.Timeout, time.Minute)
	return w
}
