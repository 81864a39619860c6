package proto

import (
	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// This file is the receiver's part for large messages: where their bytes go, and how fragments are joined.

// maxTransfers bounds the peer's messages that are partly here. Its streams have
// maxStreamTransfers, and each of its other flows one.
const maxTransfers = 2048

// sealedSlack is what a sealed fragment has beyond its payload. It is opened in place, and
// so overruns into the next fragment's part of the body, or at the end into the slack.
const sealedSlack = 2*wire.BlockSize + wire.SealSize

var errDataNotApart = wire.Malformed("a fragment of a large answer has both data and what comes before it")

// arrivals are the messages that are arriving in fragments.
type arrivals struct {
	byID map[wire.TransferID]*arrival
	// unplaced has just begun, and has no memory yet.
	unplaced *arrival
	spare    *arrival
}

type arrival struct {
	wire.Begin
	filled int
	// body has slack after the payload. Landing, unless it is empty, takes the data, and then
	// body only what comes before.
	body, landing chunkpool.Buf
	discarded     bool
}

// next returns the place for the payload's next n bytes, or false if they have no one place.
func (a *arrival) next(n int) (_ chunkpool.Buf, ok bool) {
	buf, at := a.body, a.filled
	if a.landing.Len() > 0 && at >= a.body.Len() {
		buf, at = a.landing, at-a.body.Len()
	}
	if at+n > buf.Len() {
		return chunkpool.Buf{}, false
	}
	return buf.Slice(at, at+n), true
}

func (a *arrival) release() {
	a.body.Release()
	a.landing.Release()
	a.body, a.landing = chunkpool.Buf{}, chunkpool.Buf{}
}

// A Need is a message that needs memory at once. Any room that it takes has been taken.
type Need struct {
	Header *wire.Header
	// Before is the size of front and middle, and Data that of the rest.
	Before, Data int
	// Buffer is the size of the buffer to provide.
	Buffer int
	// Landable says that its data could be read straight into any place.
	Landable bool
}

// Need follows NeedMemory. Answer it with Provide, Land or Refuse.
func (r *Receiver) Need() Need {
	d := r.dec
	if a := r.arrivals.unplaced; a != nil {
		before, data := int(a.Lens[0]+a.Lens[1]), int(a.Lens[2])
		buffer := d.padding(before, before+data) + before + data + r.slack()
		return Need{&a.Header, before, data, buffer, d.cipher == nil && d.compressor == nil && (before == 0 || data >= minLanding)}
	}
	size, data := d.neededFor(), int(d.preamble.Lens[3])
	if d.preamble.Compressed {
		data = d.expanded[2]
	}
	return Need{&d.message.Header, size - data, data, d.need, d.cipher == nil && !d.preamble.Compressed && data == size}
}

func (r *Receiver) slack() int {
	if r.dec.cipher != nil {
		return sealedSlack
	}
	return 0
}

// Provide takes over the buffer that is needed.
func (r *Receiver) Provide(b chunkpool.Buf) {
	if a := r.arrivals.unplaced; a != nil {
		a.body, r.arrivals.unplaced = b.Slice(b.Len()-a.Lens.Size()-r.slack(), b.Len()), nil
	} else {
		r.dec.provide(b)
	}
}

// Land takes over a buffer for what comes before the data, and the place for the data.
func (r *Receiver) Land(before, place chunkpool.Buf) {
	if a := r.arrivals.unplaced; a != nil {
		a.body, a.landing, r.arrivals.unplaced = before, place, nil
	} else {
		r.dec.provide(place)
		r.dec.landing = true
	}
}

// Refuse says that the message belongs to a call that has ended, and needs no buffer.
func (r *Receiver) Refuse() {
	if a := r.arrivals.unplaced; a != nil {
		a.discarded, r.arrivals.unplaced = true, nil
	} else {
		r.dec.provide(r.dec.work.allocate(r.dec.need))
		r.dec.discarding = true
	}
}

// Discard frees the message of a call that has ended, if one is arriving in fragments. The frame
// that is being read keeps its place.
func (r *Receiver) Discard(id wire.TransferID) {
	if a := r.arrivals.byID[id]; a != nil {
		a.discarded = true
		a.release()
	}
}

// Divert stops using a place that was given to Land, and discards the message that was landing
// there. No [Link.Bulk] may be posted.
func (r *Receiver) Divert(place chunkpool.Buf) {
	d := r.dec
	if d == nil {
		return
	}
	for id, a := range r.arrivals.byID {
		if _, there := place.Find(a.landing.Bytes()); there {
			r.Discard(id)
		}
	}
	if _, there := place.Find(d.body.Bytes()); there {
		d.body.Release() // What has come is in the checksums already.
		d.body, d.landing, d.discarding = d.work.allocate(d.bodySize), false, true
	}
}

// Arriving returns how much the one-way messages and requests that are partly here will come to.
func (r *Receiver) Arriving() (all room.Load) {
	for _, a := range r.arrivals.byID {
		if !a.Header.Kind.InCall() {
			all = all.Plus(room.One(a.Lens.Size()))
		}
	}
	return all
}

// InPayload reports whether a large message is partly here.
func (r *Receiver) InPayload() bool { return r.inTransfer() || r.dec != nil && r.dec.body.Len() > 0 }

func (r *Receiver) inTransfer() bool { return len(r.arrivals.byID) > 0 }

// begin takes room for a message, and leaves the receiver in need of its memory.
func (r *Receiver) begin(segment []byte) error {
	all := &r.arrivals
	a := all.spare
	if all.spare = nil; a == nil {
		a = &arrival{}
	}
	if err := a.Parse(segment); err != nil {
		return err
	}
	size, id := a.Lens.Size(), wire.TransferOf(&a.Header)
	switch {
	case size > r.config.MaxMessage:
		return r.dec.tooLarge(size)
	case size == 0 || len(all.byID) >= maxTransfers || all.byID[id] != nil:
		return wire.Malformed("the peer begins a message that is empty, has begun already, or is one too many")
	}
	if err := r.admit(&a.Header, size); err != nil {
		return err
	}
	if all.byID == nil {
		all.byID = map[wire.TransferID]*arrival{}
	}
	all.byID[id], all.unplaced = a, a
	return nil
}

// arrivalOfFragment returns the message that the decoder's fragment belongs to, which has
// at least size bytes to come.
func (r *Receiver) arrivalOfFragment(size int) (*arrival, error) {
	d := r.dec
	a := r.arrivals.byID[wire.FragmentOf(&d.message.Header)]
	if a == nil || size > min(a.Lens.Size()-a.filled, maxFragment+fragmentSlack) || d.preamble.Lens[1]|d.preamble.Lens[2] != 0 {
		return nil, wire.Malformed("a fragment of %d bytes fits no message that has begun", size)
	}
	return a, nil
}

// placeFragment gives the decoder the fragment's own part of the body.
func (r *Receiver) placeFragment(size int) error {
	d := r.dec
	a, err := r.arrivalOfFragment(size)
	if err != nil {
		return err
	}
	if a.discarded || d.needsScratch() {
		d.provide(d.work.allocate(d.need))
		return nil
	}
	place, ok := a.next(d.need)
	if !ok {
		return errDataNotApart
	}
	d.provide(place.Share())
	return nil
}

// takeFragment adds the decoder's fragment to its message. After the last, it makes
// that the decoder's message, and reports true.
func (r *Receiver) takeFragment() (whole bool, err error) {
	m := &r.dec.message
	part, seq := m.Segments[2], m.Header.Seq
	a, err := r.arrivalOfFragment(len(part))
	if err != nil {
		return false, err
	}
	if m.Body.Len() == 0 && !a.discarded { // It was small, and was taken where it lay.
		place, ok := a.next(len(part))
		if !ok {
			return false, errDataNotApart
		}
		copy(place.Bytes(), part)
	}
	r.dec.release()
	size := a.Lens.Size()
	switch a.filled += len(part); {
	case len(part) == 0:
		r.abandon(a)
		return false, nil
	case a.filled < size:
		return false, nil
	case seq != r.acks.received+1:
		return false, r.outOfOrder(seq)
	}

	m.Header, m.Discarded, m.Segments = a.Header, a.discarded, [payloadSegments][]byte{}
	m.Header.Seq = seq
	if !a.discarded {
		m.Body, m.Landed = a.body.Slice(0, size-a.landing.Len()), a.landing
		m.Segments[0], m.Segments[1], m.Segments[2] = cut(m.Body.Bytes(), a.Lens[0], a.Lens[1])
		if m.Landed.Len() > 0 {
			m.Segments[2] = m.Landed.Bytes()
		}
	}
	delete(r.arrivals.byID, wire.TransferOf(&a.Header))
	*a, r.arrivals.spare = arrival{}, a
	return true, nil
}

func (r *Receiver) abandon(a *arrival) {
	delete(r.arrivals.byID, wire.TransferOf(&a.Header))
	a.release()
	if !a.Header.Kind.InCall() {
		r.intake.Release(a.Header.Level, room.One(a.Lens.Size()))
	}
}
