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
	// emptyGain is the least that is tried when all that was in flight has met no queue.
	emptyGain = 2
	// windowParts is how many fragments fill a window. A mark follows anything over half of one.
	windowParts = 4

	// The least delay is believed for surveyGap, or for surveyTrips round trips if that is longer.
	// Unless it has been seen again by then, it is measured afresh.
	surveyGap   = 1500 * time.Millisecond
	surveyTrips = 40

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
//
// An echo may be late because it has waited behind the peer's own bulk, which a smaller window
// of ours would not help. So it says when its mark was read, and only a delay on the way
// there counts as our queue.
type pacer struct {
	// These count payload bytes: read <= marked <= sent.
	sent, marked, read uint64
	window             uint64
	// minLoose is the least window while the link is not tight.
	minLoose uint64

	// marks have yet to be echoed.
	marks fifo.Queue[mark]
	// The least round trip, or Never, and the least delay on the way there, were last seen at
	// seenAt. The latter includes the difference between the two clocks.
	roundTrip time.Duration
	outbound  wire.Micros
	seenAt    Time
	survey    survey
	// inTimeAt is when an echo last came within the target.
	inTimeAt Time

	// The last large frame was of this flow. It went at bulkAt, and ended at the offset bulkEnd.
	bulkFlow   flowKey
	bulkStream *Flow
	bulkAt     Time
	bulkEnd    uint64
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

// A survey tells a queue of our own from a path that has changed. It shuts the window until the
// queue has emptied, and believes the next mark.
type survey struct {
	// window is the one to go back to, or zero if it is not shut.
	window uint64
	// mark is the offset of the mark to believe, or zero.
	mark uint64
}

// startUnlimited is for Ceph, which echoes no marks.
func (p *pacer) startUnlimited() {
	*p = pacer{window: math.MaxUint64, roundTrip: Never, outLimit: outLimit, fragment: maxFragment, wholeLimit: math.MaxInt}
}

func (p *pacer) start(verbatim bool) {
	// The first mark is a survey of the empty path.
	*p = pacer{sent: 1, survey: survey{mark: 1}, minLoose: minLooseWindow, roundTrip: Never, maxFragment: maxCopiedFragment}
	if verbatim {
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

// count counts so many bytes of a message.
func (p *pacer) count(now Time, e *Envelope, size int) {
	p.sent += uint64(size)
	switch {
	case size >= smallMessage:
		p.bulkFlow, p.bulkStream, p.bulkAt, p.bulkEnd = keyOf(e), e.Stream, now, p.sent
	case p.carriesBulk(now):
		if e.Size() < smallMessage && !e.Header.Kind.IsSignal() && (keyOf(e) != p.bulkFlow || e.Stream != p.bulkStream) {
			p.tighten(now)
		}
	}
}

// carriesBulk reports whether large frames have lately gone, are in flight, or are held back by a survey.
func (p *pacer) carriesBulk(now Time) bool {
	return p.bulkAt != 0 && (now-p.bulkAt < target(p.roundTrip, false) || p.read < min(p.bulkEnd, p.marked) || p.survey.window != 0)
}

// target is how long a round trip should take, given what it takes without our queue. Half as much
// again keeps the path busy between echoes. Twice would make the two ends' queues feed each other.
func target(unqueued time.Duration, tight bool) time.Duration {
	busy := min(unqueued, time.Hour) * 3 / 2
	if tight {
		return busy + tightDelay
	}
	return busy + looseDelay
}

func scaled(window uint64, by, over time.Duration) uint64 {
	return uint64(min(float64(window)*float64(by)/float64(over), maxWindow))
}

func (p *pacer) tighten(now Time) {
	switch {
	case now < p.tightUntil:
	case p.survey.window != 0:
		p.survey.window = p.tightened(p.survey.window)
	default:
		p.setWindow(p.tightened(p.window))
	}
	p.tightUntil = now + tightPeriod
}

func (p *pacer) tightened(window uint64) uint64 {
	return max(scaled(window, target(p.roundTrip, true), target(p.roundTrip, false)), minTightWindow)
}

func (p *pacer) appendMark(b []byte, now Time) []byte {
	if p.sent-p.marked < uint64(max(p.fragment/2, smallMessage)) && p.marked != 0 {
		return b
	}
	m := mark{p.sent, p.sent - p.read, p.window, now}
	p.marked, *p.marks.Add() = p.sent, m
	if p.survey.window != 0 && m.inFlight <= 2*minTightWindow {
		p.setWindow(p.survey.window) // What follows the mark cannot delay it.
		p.survey = survey{mark: m.offset}
	}
	return wire.Note{Op: wire.OpMark, Bytes: m.offset}.Append(b)
}

func (p *pacer) echoed(now Time, offset uint64, readAt wire.Micros) error {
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
	took, outbound := max(now-m.sentAt, time.Microsecond), readAt-wire.MicrosOf(m.sentAt)
	if p.survey.mark != 0 && offset >= p.survey.mark {
		p.survey.mark, p.roundTrip, p.outbound = 0, took, outbound
	}
	if p.roundTrip = min(p.roundTrip, took); outbound.Since(p.outbound) < 0 {
		p.outbound = outbound
	}
	queued := min(outbound.Since(p.outbound), took)
	switch {
	case p.survey != survey{}:
		return nil
	case queued <= took/8+tightDelay/2:
		p.seenAt = now
	case now >= p.seenAt+max(surveyGap, surveyTrips*p.roundTrip):
		p.survey.window = p.window
		p.setWindow(minTightWindow)
		return nil
	}
	p.adjust(now, m, took, queued)
	return nil
}

// adjust moves the window towards what would make a round trip take the target time.
func (p *pacer) adjust(now Time, m mark, took, queued time.Duration) {
	tight := now < p.tightUntil
	target, least, most := target(took-queued, tight), p.minLoose, m.window*maxGain
	if tight {
		least = minTightWindow
		if target < looseDelay {
			most = m.window + m.window/tightGrowth
		}
	}
	window := scaled(min(m.inFlight, m.window), target, took)
	if took-took/8 <= p.roundTrip && queued <= took/8 { // The path is not full, and the window may be far too small.
		window = max(window, emptyGain*m.inFlight)
	}
	switch {
	case took > target && m.sentAt <= p.inTimeAt:
		return // It was at the end of a burst, whose start met no queue.
	case took > target:
		window = min(max(window, m.window/maxGain), p.window)
	default:
		p.inTimeAt = now
		// A sender with little to send has shown nothing against the window that it has.
		window = max(min(window, most), p.window)
	}
	p.setWindow(max(window, least))
}
