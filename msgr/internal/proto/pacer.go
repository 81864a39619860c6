package proto

import (
	"math"
	"time"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

const (
	// urgent is the priority from which a small message does not wait for the pacer.
	urgent = 196

	// The queues below the session may hold this much time: little if the link has lately
	// carried something more urgent than its bulk, and otherwise enough to ride out a busy peer.
	tightDelay  = 2500 * time.Microsecond
	looseDelay  = 25 * time.Millisecond
	tightPeriod = 10 * time.Second

	minTightWindow = 64 << 10
	minLooseWindow = 256 << 10
	// minDirectWindow is for a stack such as RDMA, which moves large runs best.
	minDirectWindow = 4 << 20
	maxWindow       = 256 << 20
	// maxGain bounds how far one measurement moves the window, either way. A tight window
	// grows by only a part of itself, since a path that has been idle shows too high a rate.
	maxGain     = 4
	tightGrowth = 4
	// windowParts is how many marks, and how many fragments, fill a window.
	windowParts = 4

	typicalFragment = 256 << 10
	maxFragment     = 4 << 20
	// A sealed or compressed fragment is a copy, and holds up the loop while it is made.
	// With its framing it fits a chunk of 512 KiB.
	maxCopiedFragment = 508 << 10
)

// A pacer keeps the queues below a link short: the kernel's, a stack's, the network's.
// What is in them can no longer be overtaken. It sends marks among the messages, which the
// peer echoes, and limits the bytes in flight to what the path moves in a set time. So it
// works on any stack, and needs no setting.
//
// Without ExtLevels it limits nothing.
type pacer struct {
	// These count payload bytes: read <= marked <= sent.
	sent, marked, read uint64
	window             uint64
	// minLoose is the least window while nothing is urgent.
	minLoose uint64
	// echo is the peer's mark that we have yet to echo, or zero.
	echo uint64

	// probe is the mark that is being timed, if its offset is not zero.
	probe struct {
		offset, inFlight uint64
		sentAt           Time
	}
	minRoundTrip time.Duration
	// bulkPriority is that of the last large frame.
	bulkPriority uint16
	tightUntil   Time

	// These follow from the window. A message is cut into fragments above wholeLimit.
	outLimit, fragment, wholeLimit int
	maxFragment                    int
}

func (p *pacer) start(l *Link) {
	if !l.peer.Has(wire.ExtLevels) {
		*p = pacer{window: math.MaxUint64, outLimit: outLimit, wholeLimit: math.MaxInt}
		return
	}
	// The first mark finds the round trip of the empty path.
	*p = pacer{sent: 1, minLoose: minLooseWindow, minRoundTrip: Never, maxFragment: maxFragment}
	if l.enc.cipher != nil || l.enc.compressor != nil {
		p.maxFragment = maxCopiedFragment
	}
	p.setWindow(minLooseWindow)
}

// SetDirect tells an open link that its stack bypasses the kernel, and so is a fast one.
func (l *Link) SetDirect() {
	if l.peer.Has(wire.ExtLevels) {
		l.pacer.minLoose = minDirectWindow
		l.pacer.setWindow(max(l.pacer.window, minDirectWindow))
	}
}

func (p *pacer) setWindow(window uint64) {
	part := int(window / windowParts)
	p.window, p.outLimit = window, min(part, outLimit)
	p.fragment = min(part&^(chunkpool.PageSize-1), p.maxFragment)
	p.wholeLimit = p.fragment + chunkpool.PageSize/2 // A short front is no reason to cut.
}

func (p *pacer) open() bool { return p.sent-p.read < p.window }

// note counts a frame's payload.
func (p *pacer) note(now Time, size int, priority uint16) {
	p.sent += uint64(size)
	if priority > p.bulkPriority && p.bulkPriority != 0 {
		p.tighten(now)
	}
	if size >= minTightWindow/windowParts {
		p.bulkPriority = priority
	}
}

func (p *pacer) tighten(now Time) {
	if now >= p.tightUntil && p.minRoundTrip != Never {
		share := float64(2*p.minRoundTrip+tightDelay) / float64(2*p.minRoundTrip+looseDelay)
		p.setWindow(max(uint64(float64(p.window)*share), minTightWindow))
	}
	p.tightUntil = now + tightPeriod
}

func (p *pacer) markDue() bool { return p.sent-p.marked >= p.window/windowParts || p.marked == 0 }

func (p *pacer) notesDue() bool { return p.echo != 0 || p.markDue() }

func (p *pacer) appendNotes(b []byte, now Time) []byte {
	if p.echo != 0 {
		b = wire.Note{Op: wire.OpEcho, Bytes: p.echo}.Append(b)
		p.echo = 0
	}
	if !p.markDue() {
		return b
	}
	p.marked = p.sent
	if p.probe.offset == 0 {
		p.probe.offset, p.probe.inFlight, p.probe.sentAt = p.sent, p.sent-p.read, now
	}
	return wire.Note{Op: wire.OpMark, Bytes: p.sent}.Append(b)
}

func (p *pacer) echoed(now Time, offset uint64) error {
	if offset < p.read || offset > p.marked {
		return wire.Malformed("the peer echoes a mark at %d, and the last was at %d", offset, p.marked)
	}
	p.read = offset
	if p.probe.offset != 0 && offset >= p.probe.offset {
		p.probe.offset = 0
		p.adjust(now, max(now-p.probe.sentAt, time.Microsecond))
	}
	return nil
}

// adjust moves the window towards what would make a round trip take the target time.
func (p *pacer) adjust(now Time, roundTrip time.Duration) {
	p.minRoundTrip = min(p.minRoundTrip, roundTrip)
	target, least, most := 2*p.minRoundTrip+looseDelay, p.minLoose, p.window*maxGain
	if now < p.tightUntil {
		target, least, most = 2*p.minRoundTrip+tightDelay, minTightWindow, p.window+p.window/tightGrowth
	}
	window := uint64(min(float64(p.probe.inFlight)*float64(target)/float64(roundTrip), maxWindow))
	if roundTrip > target {
		window = min(max(window, p.window/maxGain), p.window)
	} else {
		// A sender with little to send has shown nothing against the window that it has.
		window = max(min(window, most), p.window)
	}
	p.setWindow(max(window, least))
}
