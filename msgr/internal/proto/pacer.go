package proto

import (
	"math"
	"time"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/fifo"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

const (
	// The queues below the session may hold this much time: little if the link has lately carried
	// small messages beside its bulk, and otherwise enough to ride out a busy peer.
	tightDelay  = 2500 * time.Microsecond
	looseDelay  = 25 * time.Millisecond
	tightPeriod = 10 * time.Second

	minTightWindow = 64 << 10
	minLooseWindow = 256 << 10
	// minDirectWindow is for a stack such as RDMA, which moves large runs best.
	minDirectWindow = 4 << 20
	maxWindow       = 256 << 20
	// maxGain bounds how far one measurement moves the window, either way. On a short path a tight
	// window grows by only a part of itself, since one that has been idle shows too high a rate.
	maxGain     = 4
	tightGrowth = 4
	// windowParts is how many marks, and how many fragments, fill a window.
	windowParts = 4

	// The least round trip is believed for surveyGap, or for surveyTrips times itself if that is
	// longer. Unless it has been seen again by then, it is measured afresh, surveySamples times.
	surveyGap     = 1500 * time.Millisecond
	surveyTrips   = 40
	surveySamples = 3

	maxFragment = 4 << 20
	// A sealed or compressed fragment is a copy, and holds up the loop while it is made.
	// With its framing it fits a chunk of 512 KiB.
	maxCopiedFragment = 508 << 10
	// fragmentSlack lets a message with a short front go whole.
	fragmentSlack = chunkpool.PageSize / 2
)

// A pacer keeps the queues below a link short: the kernel's, a stack's, the network's.
// What is in them can no longer be overtaken. It sends marks among the messages, which the
// peer echoes, and limits the bytes in flight to what the path moves in a set time. So it
// works on any stack, and needs no setting.
type pacer struct {
	// These count payload bytes: read <= marked <= sent.
	sent, marked, read uint64
	window             uint64
	// minLoose is the least window while the link is not tight.
	minLoose uint64

	// marks have yet to be echoed.
	marks fifo.Queue[mark]
	// roundTrip is the least that is still believed, or Never.
	roundTrip time.Duration
	survey    survey

	// The last large frame was of this flow, and went at bulkAt.
	bulkFlow   flowKey
	bulkStream *Flow
	bulkAt     Time
	tightUntil Time

	// These follow from the window. A message is cut into fragments above wholeLimit.
	outLimit, fragment, wholeLimit int
	maxFragment                    int
}

// A mark is a point in the bytes sent, with the pacer's state as it went.
type mark struct {
	offset, inFlight, window uint64
	sentAt                   Time
}

// A survey finds out whether round trips have grown by a queue of our own, or because the path
// has: for a moment the window is too small to keep a queue.
type survey struct {
	due Time
	// left counts the samples that are still to come, and least is the least so far.
	left  int
	least time.Duration
	// window is the one to go back to.
	window uint64
}

// startUnlimited is for Ceph, which echoes no marks.
func (p *pacer) startUnlimited() {
	*p = pacer{window: math.MaxUint64, roundTrip: Never, outLimit: outLimit, fragment: maxFragment, wholeLimit: math.MaxInt}
}

func (p *pacer) start(plain bool) {
	// The first mark finds the round trip of the empty path.
	*p = pacer{sent: 1, minLoose: minLooseWindow, roundTrip: Never, maxFragment: maxCopiedFragment}
	if plain {
		p.maxFragment = maxFragment
	}
	p.setWindow(minLooseWindow)
}

func (p *pacer) setDirect() {
	p.minLoose = minDirectWindow
	p.setWindow(max(p.window, minDirectWindow))
}

func (p *pacer) setWindow(window uint64) {
	part := int(window / windowParts)
	p.window, p.outLimit = window, min(part, outLimit)
	p.fragment = min(part&^(chunkpool.PageSize-1), p.maxFragment)
	p.wholeLimit = p.fragment + fragmentSlack
}

func (p *pacer) open() bool { return p.sent-p.read < p.window }

// note counts so many bytes of a message.
func (p *pacer) note(now Time, e *Envelope, size int) {
	p.sent += uint64(size)
	switch {
	case size >= smallMessage:
		p.bulkFlow, p.bulkStream, p.bulkAt = keyOf(e), e.Stream, now
	case p.bulkAt != 0 && now-p.bulkAt < p.target(false):
		if e.Size() < smallMessage && !e.Header.Kind.IsSignal() && (keyOf(e) != p.bulkFlow || e.Stream != p.bulkStream) {
			p.tighten(now)
		}
	}
}

// target is how long a round trip should take.
func (p *pacer) target(tight bool) time.Duration {
	if tight {
		return 2*min(p.roundTrip, time.Hour) + tightDelay
	}
	return 2*min(p.roundTrip, time.Hour) + looseDelay
}

func scaled(window uint64, by, over time.Duration) uint64 {
	return uint64(min(float64(window)*float64(by)/float64(over), maxWindow))
}

func (p *pacer) tighten(now Time) {
	if now >= p.tightUntil && p.survey.left == 0 {
		p.setWindow(max(scaled(p.window, p.target(true), p.target(false)), minTightWindow))
	}
	p.tightUntil = now + tightPeriod
}

func (p *pacer) appendMark(b []byte, now Time) []byte {
	if p.sent-p.marked < p.window/windowParts && p.marked != 0 {
		return b
	}
	p.marked = p.sent
	*p.marks.Add() = mark{p.sent, p.sent - p.read, p.window, now}
	return wire.Note{Op: wire.OpMark, Bytes: p.sent}.Append(b)
}

func (p *pacer) echoed(now Time, offset uint64) error {
	// An echo stands for the marks before it too.
	for p.marks.Len() > 0 && p.marks.At(0).offset < offset {
		p.marks.Drop()
	}
	if p.marks.Len() == 0 || p.marks.At(0).offset != offset {
		return wire.Malformed("the peer echoes a mark at %d, and the last was at %d", offset, p.marked)
	}
	m := *p.marks.At(0)
	p.marks.Drop()
	p.read = offset
	took := max(now-m.sentAt, time.Microsecond)
	switch {
	case p.survey.left > 0:
		p.surveyed(now, m, took)
		return nil
	case took-took/8-tightDelay/2 <= p.roundTrip:
		p.believe(now, min(p.roundTrip, took))
	case now >= p.survey.due:
		p.survey = survey{left: surveySamples, least: Never, window: p.window}
		p.setWindow(max(scaled(p.window, p.roundTrip*3/4, p.target(now < p.tightUntil)), minTightWindow))
		return nil
	}
	p.adjust(now, m, took)
	return nil
}

func (p *pacer) believe(now Time, roundTrip time.Duration) {
	p.roundTrip, p.survey.due = roundTrip, now+max(surveyGap, surveyTrips*roundTrip)
}

func (p *pacer) surveyed(now Time, m mark, took time.Duration) {
	if m.window != p.window {
		return // It went before the survey began.
	}
	p.survey.least = min(p.survey.least, took)
	if p.survey.left--; p.survey.left == 0 {
		p.believe(now, p.survey.least)
		p.setWindow(p.survey.window)
	}
}

// adjust moves the window towards what would make a round trip take the target time.
func (p *pacer) adjust(now Time, m mark, took time.Duration) {
	tight := now < p.tightUntil
	target, least, most := p.target(tight), p.minLoose, m.window*maxGain
	if tight {
		least = minTightWindow
		if target < looseDelay {
			most = m.window + m.window/tightGrowth
		}
	}
	window := scaled(m.inFlight, target, took)
	if took > target {
		window = min(max(window, m.window/maxGain), p.window)
	} else {
		// A sender with little to send has shown nothing against the window that it has.
		window = max(min(window, most), p.window)
	}
	p.setWindow(max(window, least))
}
