package proto

import (
	"fmt"
	"math"
	"slices"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/fairq"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

const (
	// outLimit bounds what is encoded ahead of the socket, give or take a frame.
	outLimit = 256 << 10
	// bundleTarget is the size at which a bundle takes no more messages.
	bundleTarget = 8 << 10
	// maxStreamTransfers bounds the messages of streams that are partly across a link, each way.
	maxStreamTransfers = 64
	// minLanding is the least data that is sent apart from its front. A socket's first read
	// brings about as much, so landing less in its reader's buffer would save no copy.
	minLanding = 64 << 10
)

// A writer decides what an open link writes next, of its session's messages. It ends with the link.
type writer struct {
	sender *Sender
	queue  *queue
	enc    *encoder
	acks   *acks

	ceph, lossless bool
	// verbatim says that the link neither seals nor compresses.
	verbatim bool
	// maxMessage and maxBundled are the peer's limits. For Ceph the second is negative.
	maxMessage, maxBundled int

	grants grants
	pacer  pacer
	// replay is the first unacknowledged message that Ceph has not had on this link. For our own
	// peers they are all queued again instead.
	replay *fairq.Node[*Envelope]

	// streamTransfers counts the streams with a message in fragments, and awaitingTransfer has
	// those that wait to begin one.
	streamTransfers  int
	awaitingTransfer []*Flow
	// abandoned are the transfers that the peer must be told will never end.
	abandoned []wire.TransferID
}

func newWriter(s *Sender, l *Link, acks *acks, lossless bool) *writer {
	w := &writer{
		sender: s, queue: &s.queue, enc: &l.enc, acks: acks,
		ceph: l.peer.IsCeph(), lossless: lossless, verbatim: l.verbatim(), maxMessage: math.MaxInt, maxBundled: -1,
	}
	if w.ceph {
		w.replay = s.unacked.First()
		w.pacer.startUnlimited()
	} else {
		offer := &l.peer.Offer
		w.maxMessage, w.maxBundled = int(min(offer.MaxMessage, math.MaxInt)), min(int(offer.MaxBundled), wire.MaxBundled)
		w.pacer.start(w.verbatim)
		w.grants.awaited = true
	}
	if l.enc.compressor != nil {
		w.maxBundled = min(w.maxBundled, l.enc.compressMin-1)
	}
	// What was partly sent on the last link starts again.
	w.queue.parked = nil
	for f := range w.queue.flows.All {
		f.begun, f.sent = false, 0
		f.head().restoreLevel()
		w.queue.schedule.Resume(&f.turn)
	}
	return w
}

// write writes messages until the output is full, as it is in the middle of a frame, or no more may go.
func (w *writer) write(now Time) error {
	if w.grants.awaited {
		return nil
	}
	defer w.endBundle()
	q := w.queue
	for len(w.abandoned) > 0 && !w.enc.midFrame() {
		w.writeFrame(w.enc.work.startFragment(w.abandoned[0], 0))
		w.abandoned = w.abandoned[1:]
	}
	for w.enc.size() < w.pacer.outLimit {
		if n := w.replay; n != nil {
			w.replay = n.Next()
			w.sender.Replayed++
			w.writeFrame(n.Item)
			continue
		}
		if n := q.signals.Pop(); n != nil {
			w.send(now, n.Item)
			continue
		}
		if n := q.fresh.First(); n != nil && q.flows.Empty() && w.goesAtOnce(n.Item) {
			w.send(now, q.fresh.Pop().Item)
			continue
		}
		if !q.fresh.Empty() {
			w.sender.sort(now)
			continue
		}
		f, level := w.next()
		if f == nil {
			break
		}
		if err := w.serve(now, f, level); err != nil {
			return err
		}
	}
	return nil
}

// goesAtOnce reports whether a message needs no turn of a flow, if no flow is waiting for one.
func (w *writer) goesAtOnce(e *Envelope) bool {
	size := e.Size()
	return size < smallMessage && size <= w.maxMessage && w.pacer.open() && w.hasRoom(e, e.Header.Level) && (e.Stream == nil || !e.Stream.dropped)
}

func (w *writer) hasRoom(e *Envelope, level wire.Level) bool {
	return e.Header.Kind.InCall() || w.ceph || w.grants.fits(e, level)
}

// lacksRoom reports whether a flow must wait for a grant. None would come for a message that is too large.
func (w *writer) lacksRoom(f *Flow, level wire.Level) bool {
	return !f.begun && !w.hasRoom(f.head(), level) && f.head().Size() <= w.maxMessage
}

// next returns the flow whose turn it is, among those that can move, and the level whose room it is to use.
func (w *writer) next() (*Flow, wire.Level) {
	q := w.queue
	q.turnSize = w.pacer.fragment
	for w.pacer.open() {
		if len(w.awaitingTransfer) > 0 && w.streamTransfers < maxStreamTransfers {
			if f := w.awaitingTransfer[0]; !f.envelopes.Empty() {
				q.schedule.Resume(&f.turn)
			}
			w.awaitingTransfer = w.awaitingTransfer[1:]
		} else if q.schedule.Len() == 0 {
			break
		}
		if q.schedule.Len() == 0 {
			continue
		}
		first := q.schedule.First()
		switch f, level := w.mover(first); {
		case f == nil || w.lacksRoom(f, level):
			q.park(first)
		case f.key.class == streamFlow && !f.begun && w.streamTransfers == maxStreamTransfers && w.needsFragments(f.head()):
			q.schedule.Remove(&f.turn)
			w.awaitingTransfer = append(w.awaitingTransfer, f)
		default:
			q.schedule.Served(&first.turn)
			return f, level
		}
	}
	return nil, 0
}

// mover returns the flow that must move for f to move, and the level to move it at, or nil if f
// must wait for another. As a rule it is f, at its own level.
//
// Within a priority, one-way messages stay in order with requests. But if the peer has no room
// for them, a nested call that waited could be a deadlock. So it takes them along, at its level.
func (w *writer) mover(f *Flow) (*Flow, wire.Level) {
	level := f.head().Header.Level
	if f.begun || !f.needsRoom() {
		return f, level
	}
	for _, other := range w.queue.shared {
		switch {
		case !other.needsRoom() || other.key.class == f.key.class || other.key.priority != f.key.priority || !other.before(f):
		case other.key.class == oneWayFlow && !other.begun && w.grants.fullAbove(level):
			return other, level
		default:
			return nil, 0
		}
	}
	return f, level
}

// serve writes a flow's next frame.
func (w *writer) serve(now Time, f *Flow, level wire.Level) error {
	e := f.head()
	if e.Size() > w.maxMessage {
		err := fmt.Errorf("%w: one of %d bytes was queued, and the peer's limit is %d", ErrTooLarge, e.Size(), w.maxMessage)
		if !e.Header.Kind.IsCall() {
			return err // Only the session's end can report a message that nobody waits for.
		}
		w.queue.remove(e)
		w.sender.refuse(e, err)
		return nil
	}
	if !f.begun {
		e.Header.Level = level
	}
	if f.begun || w.needsFragments(e) {
		w.writeFragment(now, f)
	} else {
		w.queue.remove(e)
		w.send(now, e)
	}
	return nil
}

// start takes a message's room at the peer, and gives it the time that its call has left.
func (w *writer) start(now Time, e *Envelope) {
	h := &e.Header
	if h.Timeout = 0; h.Kind.InCall() {
		return
	}
	w.grants.levels[h.Level].Spend(e.Size())
	if e.Deadline != 0 {
		h.Timeout = wire.TimeoutOf(e.Deadline - now)
	}
}

// send writes a message whole.
func (w *writer) send(now Time, e *Envelope) {
	size := e.Size()
	if !w.ceph {
		w.start(now, e)
		w.pacer.count(now, e, size)
	} else if !e.Header.Kind.SuitsCeph() {
		w.sender.refuse(e, ErrCephLacksIt)
		return
	}
	w.sender.number(e, w.lossless)
	// A replay goes in frames of its own, so that a link that keeps failing early still gets some through.
	if size <= w.maxBundled && !e.replayed {
		w.bundle(e)
	} else {
		w.writeFrame(e)
	}
}

func (w *writer) writeFrame(e *Envelope) {
	w.endBundle()
	h := &e.Header
	kind, level := h.Kind, h.Level
	if w.ceph { // It reserves their bytes.
		h.Kind, h.Level = wire.KindPlain, 0
	}
	h.Ack = w.acks.take()
	w.enc.message(e)
	h.Kind, h.Level = kind, level
}

// bundle adds a message to the bundle that is being made, which may be its first.
func (w *writer) bundle(e *Envelope) {
	b := w.enc.work.bundle
	if len(b) == 0 {
		b = wire.StartBundle(slices.Grow(b, wire.MaxBundle), e.Header.Seq, w.acks.take())
	}
	at := len(b)
	b = b[:at+wire.RecordHeaderSize]
	wire.PutRecord((*[wire.RecordHeaderSize]byte)(b[at:]), &e.Header, &e.Lens)
	if w.enc.work.bundle = e.appendPayload(b); len(w.enc.work.bundle) >= bundleTarget {
		w.endBundle()
	}
}

func (w *writer) endBundle() {
	if work := w.enc.work; len(work.bundle) > 0 {
		w.enc.bundle(work.bundle)
		work.bundle = work.bundle[:0]
	}
}

// A large message is cut into fragments, between which other frames can go. Each is summed, sealed
// or compressed alone. The room for the whole message is taken at its start, so it arrives in one
// buffer, and always can be finished.

func (w *writer) needsFragments(e *Envelope) bool {
	return e.Size() > w.pacer.wholeLimit || w.dataGoesApart(e)
}

// dataGoesApart reports whether a message's data must share no frame with its front and
// middle, so that it can land in a buffer of the reader's.
func (w *writer) dataGoesApart(e *Envelope) bool {
	return e.Lens[2] >= minLanding && e.Lens[0]|e.Lens[1] != 0 && e.Header.Kind.InCall() && w.verbatim && !w.ceph
}

// writeFragment writes the next fragment of a flow's first message.
func (w *writer) writeFragment(now Time, f *Flow) {
	e, work := f.head(), w.enc.work
	w.endBundle()
	if !f.begun {
		w.start(now, e)
		w.setBegun(f, true)
		if f.needsRoom() {
			w.queue.unpark() // The room may have been reserved for it.
		}
		work.notes = (&wire.Begin{Header: e.Header, Lens: e.Lens}).Append(work.notes[:0])
		w.enc.control(wire.TagBegin, work.notes)
	}
	from, n := f.sent, e.Size()-f.sent
	if dataAt := int(e.Lens[0] + e.Lens[1]); from < dataAt && w.dataGoesApart(e) {
		n = dataAt - from
	}
	if n > w.pacer.wholeLimit {
		n = w.pacer.fragment
	}
	part := work.startFragment(wire.TransferOf(&e.Header), n)
	headFrom, headTo := min(len(e.Head), from), min(len(e.Head), from+n)
	part.Head, part.Ticket = e.Head[headFrom:headTo], e.Ticket
	e.Tail.ShareTo(&part.Tail, from-headFrom, n-len(part.Head))
	w.pacer.count(now, e, n)

	if f.sent += n; f.sent < e.Size() {
		w.queue.giveTurn(f)
	} else {
		w.setBegun(f, false)
		w.queue.remove(e)
		w.sender.number(e, w.lossless)
		part.Header.Seq = e.Header.Seq
	}
	w.writeFrame(part)
	part.Head, part.Ticket = nil, nil
	part.Tail.Reset()
}

func (w *writer) setBegun(f *Flow, begun bool) {
	switch f.begun = begun; {
	case f.key.class != streamFlow:
	case begun:
		w.streamTransfers++
	default:
		w.streamTransfers--
	}
}

// abandon gives up a flow's transfer. With no link there is nobody to tell.
func (w *writer) abandon(f *Flow) {
	if w != nil {
		w.setBegun(f, false)
		w.abandoned = append(w.abandoned, wire.TransferOf(&f.head().Header))
	}
}

// startFragment returns the envelope in which every fragment is given to the encoder.
func (w *Workspace) startFragment(id wire.TransferID, size int) *Envelope {
	f := &w.fragment
	f.Header, f.Lens = id.Fragment(), wire.Lens{0, 0, uint32(size)}
	return f
}
