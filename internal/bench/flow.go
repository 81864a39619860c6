package bench

import (
	"math/bits"
	"sync/atomic"
	"time"
)

// reportEvery is how often a flow tells its run how far it has got.
const reportEvery = instant(20 * time.Millisecond)

// A Flow is one numbered stream of requests: it says what to send, and keeps the
// score. Answered and Next belong to whatever reads the conn's replies, and must
// not overlap, so they need no lock. Even Run's orders take effect there, when
// the reply to a probe arrives.
type Flow struct {
	run     *run
	sender  Sender
	base    Tag    // The bits that all of this flow's requests share.
	scratch []byte // The payload of a checked request, or of a load.

	orders chan order
	order  order
	active bool // From probeBegin's reply until probeEnd's.
	ending bool // probeEnd has been sent, or is the pacer's to send.

	sent   uint64
	stopAt uint64 // The sequence number that is not to be sent in this phase.
	room   uint64 // The window, which opens gradually during the warm-up.
	window uint64
	seen   sequence

	// stamps has the start time of each request in flight, at its sequence
	// number modulo the length. It is zero for one that is not timed.
	stamps  []instant
	untimed uint64  // Requests to go until the next that is timed.
	clock   instant // The latest reading.

	score
	reported   int64
	reportedAt instant

	paced *pacedFlow // Nil in a closed loop.
}

// A score is what a flow has measured. Run reads it between phases.
type score struct {
	replies    int64
	latency    latencies
	start, end instant
	faults     Faults // Since the flow began, warm-up included.
}

// An order starts a phase on one flow.
type order struct {
	deadline instant
	count    uint64
	// stride is how many requests there are for each one that is timed.
	stride  uint64
	warming bool
}

// A pacedFlow is what the pacer of an open loop shares with a flow.
type pacedFlow struct {
	sent, answered atomic.Uint64
	progress       chan struct{}
}

func newFlow(r *run, index, window int) *Flow {
	f := &Flow{
		run:    r,
		base:   Tag(index) << flowShift,
		orders: make(chan order, 1),
		ending: true,
		window: uint64(window),
		stamps: make([]instant, 1<<bits.Len(uint(window-1))),
	}
	if r.Verify {
		f.base |= tagChecked
	}
	if r.Rate != 0 {
		f.paced = &pacedFlow{progress: make(chan struct{}, 1)}
	}
	return f
}

// Next returns the next request to send, if the window has room for one.
func (f *Flow) Next() (Tag, bool) {
	if f.sent >= f.stopAt {
		first := !f.ending
		f.ending = true
		return probeEnd, first
	}
	if f.sent-f.seen.next >= f.room {
		return 0, false
	}
	var stamp instant
	switch {
	case f.order.stride == 1:
		stamp = f.clock // The reply that made room has only just read it.
	case f.untimed == 0:
		stamp, f.untimed = now(), f.order.stride-1
	default:
		f.untimed--
	}
	*f.stamp(f.sent) = stamp
	f.sent++
	return f.tag(f.sent - 1), true
}

// putBack undoes the Next that returned tag. It reports whether the flow is left
// with nothing in flight, so that no reply will prompt another try.
func (f *Flow) putBack(tag Tag) (stranded bool) {
	if tag == probeEnd {
		f.ending = false
	} else {
		f.sent--
	}
	return f.sent == f.seen.next
}

func (f *Flow) stamp(n uint64) *instant { return &f.stamps[n&uint64(len(f.stamps)-1)] }

func (f *Flow) tag(n uint64) Tag {
	tag := f.base | Tag(n)
	if f.run.Verify && f.run.payloadSize(tag) == 0 {
		tag |= tagEmpty
	}
	return tag
}

// Payload returns the bytes to send with tag. They are good until the next call
// for this flow, and must not be changed.
func (f *Flow) Payload(tag Tag) []byte {
	size := f.run.payloadSize(tag)
	if !tag.IsChecked() {
		return f.run.payload[:size]
	}
	if cap(f.scratch) < size {
		f.scratch = make([]byte, size)
	}
	fillPattern(f.scratch[:size], tag)
	return f.scratch[:size]
}

// Answered takes a reply.
func (f *Flow) Answered(reply Tag) {
	n := f.seen.next
	if reply != f.base|Tag(n) || n >= f.sent {
		f.examine(reply)
		return
	}
	f.seen.next++
	f.count(n)
}

// Pump takes a stream's replies until receive fails, and sends the requests that each
// makes room for.
func (f *Flow) Pump(sender Sender, receive func() (Tag, error)) error {
	for {
		reply, err := receive()
		if err != nil {
			return err
		}
		f.Answered(reply)
		for tag, ok := f.Next(); ok; tag, ok = f.Next() {
			if err := sender.Send(tag, false); err != nil {
				return err
			}
		}
	}
}

// Fail ends the run with err, unless it has ended. Any goroutine may call it.
func (f *Flow) Fail(err error) { f.run.fail(err) }

func (f *Flow) count(n uint64) {
	f.replies++
	if start := *f.stamp(n); start != 0 {
		f.time(start)
	}
	if f.paced != nil {
		f.paced.answered.Store(f.seen.next)
		select {
		case f.paced.progress <- struct{}{}:
		default:
		}
	}
}

// time records a round trip, and does all else that needs the clock.
func (f *Flow) time(start instant) {
	f.clock = now()
	f.latency.record(time.Duration(f.clock - start))
	f.room = min(f.room+1, f.window)
	if f.clock >= f.order.deadline {
		f.stopAt = 0
	}
	if f.clock-f.reportedAt >= reportEvery {
		f.run.replies.Add(f.replies - f.reported)
		f.reported, f.reportedAt = f.replies, f.clock
	}
}

// examine takes each reply that is not simply the next in a closed loop.
func (f *Flow) examine(reply Tag) {
	if f.paced != nil {
		f.sent = f.paced.sent.Load()
	}
	if reply.isProbe() {
		f.probeAnswered(reply)
		return
	}
	n := reply.sequence()
	if n >= f.sent || reply&^tagFaults != f.tag(n) {
		f.faults.Corrupt++
		return
	}
	here := f.seen.see(n)
	f.faults.note(here | reply&tagFaults)
	switch {
	case !f.active:
	case here == 0:
		f.count(n)
	case here == tagReordered:
		f.replies++ // Its stamp may have been reused.
	}
}

func (f *Flow) probeAnswered(reply Tag) {
	switch {
	case reply == probeBegin && len(f.orders) > 0:
		f.begin(<-f.orders)
	case reply == probeEnd && f.active:
		f.seen.skipTo(f.sent)
		f.active, f.end = false, now()
		f.run.tell(reply)
	case reply == probeBegin, reply == probeEnd:
		f.faults.Duplicated++
	case reply != probeNudge:
		f.run.tell(reply)
	}
}

func (f *Flow) begin(o order) {
	f.order, f.active, f.untimed = o, true, 0
	f.clock = now()
	f.start, f.replies, f.reported = f.clock, 0, 0
	f.latency.reset()
	if f.paced != nil {
		f.run.tell(probeBegin)
		return
	}
	f.stopAt, f.ending, f.room = f.sent+o.count, false, f.window
	if o.warming {
		// A slow server would take too long to drain a wide window.
		f.room = 1
	}
}
