package proto

import (
	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// Incoming is a message that has arrived. Its slices are good until the link is
// next called, unless they lie in Body and the driver takes that.
type Incoming struct {
	Header   wire.Header
	Segments [payloadSegments][]byte
	// Body is the buffer that the driver provided for it, if it did.
	Body chunkpool.Buf
	// Landed is the place that the driver gave to [Receiver.Land], if the data is there.
	Landed chunkpool.Buf
	// Discarded says that its payload was not kept.
	Discarded bool
}

// Size returns the size of the payload.
func (m *Incoming) Size() int { return len(m.Segments[0]) + len(m.Segments[1]) + len(m.Segments[2]) }

// Release gives up the buffers that the driver has not taken.
func (m *Incoming) Release() {
	if m.Body.Len()|m.Landed.Len() != 0 {
		m.Body.Release()
		m.Landed.Release()
		m.Body, m.Landed = chunkpool.Buf{}, chunkpool.Buf{}
	}
}

// Calls is what a session asks its driver, since only the TID shows that a message from Ceph is a reply.
type Calls interface {
	// Any reports whether the driver waits for the answer to any call, and Awaits to the one with a TID.
	Any() bool
	Awaits(tid uint64) bool
}

// A Receiver is a session's way in. It numbers what arrives, and counts each one-way message and
// request in the intake, where the driver releases it. What belongs to a call takes no room there.
type Receiver struct {
	config *Config
	// intake outlasts resets, as the messages do.
	intake *room.Intake
	acks   acks

	// The rest of this group ends with the open link, whose decoder is dec.
	dec *decoder
	// peerKeeps says that the peer keeps its messages until they are acknowledged, and
	// peerSkips that it may leave out numbers.
	peerKeeps, peerSkips bool
	// pauses is nil unless the peer is Ceph.
	pauses   *pauses
	arrivals arrivals
	unsent   unsentNotes

	// HeldBack counts the times that the peer was told to wait for room.
	Duplicates, HeldBack uint64
}

// unsentNotes is what we have yet to tell the peer in notes.
type unsentNotes struct {
	grants [wire.Levels]room.Load
	// granted has the levels with a grant, and full those that have none to give.
	granted, full room.LevelSet
	// held says that the last review made none, because of the answers that wait.
	held bool
	// echo is the peer's last mark, or zero, and echoAt when it was read.
	echo   uint64
	echoAt wire.Micros
}

var errNoRoom = wire.Malformed("the peer sent a message that it had no credit for")

func (r *Receiver) start(l *Link, lossless bool, calls Calls) {
	r.dec, r.peerKeeps, r.peerSkips, r.unsent = &l.dec, lossless || l.peer.wantsAcks, l.peer.Linux, unsentNotes{}
	r.intake.Open(r.config.Ledger(l.peer.Type))
	if r.pauses = nil; l.peer.IsCeph() {
		r.pauses = &pauses{intake: r.intake, calls: calls}
	}
	r.acks.take() // The handshake has told it.
}

func (r *Receiver) stop() {
	for _, a := range r.arrivals.byID {
		r.abandon(a)
	}
	r.dec, r.arrivals = nil, arrivals{}
	r.intake.Revoke()
}

// admit checks a message's kind and level, and takes its room.
func (r *Receiver) admit(h *wire.Header, size int) error {
	switch {
	case !h.Kind.Known() || h.Level >= wire.Levels:
		return wire.Malformed("a message has the unknown kind %d, at level %d", h.Kind, uint8(h.Level))
	case !h.Kind.InCall() && !r.intake.At(h.Level).Arrive(size):
		return errNoRoom
	}
	return nil
}

// take deals with the decoder's message, and reports whether it is one to deliver.
func (r *Receiver) take(now Time) (deliver bool, err error) {
	m := &r.dec.message
	h := &m.Header
	m.Discarded, r.dec.discarding = r.dec.discarding, false
	switch {
	case h.Kind == wire.KindFragment && r.pauses == nil:
		if deliver, err = r.takeFragment(); !deliver {
			return false, err
		}
	case h.Seq <= r.acks.received:
		r.Duplicates++
		r.dec.release()
		r.pauses.cancel()
		return false, nil
	case h.Seq != r.acks.received+1 && !r.peerSkips:
		return false, r.outOfOrder(h.Seq)
	case r.pauses != nil:
		r.pauses.admit(m)
	default:
		if err := r.admit(h, m.Size()); err != nil {
			return false, err
		}
	}
	r.acks.received = h.Seq
	if r.peerKeeps {
		r.acks.schedule(now, m.Size())
	} else if h.Kind == wire.KindPlain && r.pauses == nil {
		r.acks.at = min(r.acks.at, now+lossyAckDelay)
	}
	return true, nil
}

func (r *Receiver) outOfOrder(seq wire.Seq) error {
	return wire.Malformed("message %d follows message %d", seq, r.acks.received)
}

// needMemory deals with a decoder that asks for a payload's memory.
func (r *Receiver) needMemory() (Step, error) {
	d := r.dec
	h, size := &d.message.Header, d.neededFor()
	switch {
	case r.pauses != nil:
		if !r.pauses.setAside(h, size) {
			return NeedRoom, nil
		}
	case h.Kind == wire.KindFragment:
		return carryOn, r.placeFragment(size)
	case h.Kind.InCall():
		if size > maxFragment+fragmentSlack {
			return Failed, wire.Malformed("the peer sent %d bytes of a call in one frame", size)
		}
	case h.Level >= wire.Levels || size > r.intake.At(h.Level).Promised().Bytes:
		return Failed, errNoRoom
	}
	if d.needsScratch() {
		d.provide(d.work.allocate(d.need))
		return carryOn, nil
	}
	return NeedMemory, nil
}

// review turns what has been released and asked for into grants. With hold it makes none.
func (r *Receiver) review(now Time, hold bool) {
	if r.dec == nil || r.pauses != nil {
		r.intake.Trim()
		return
	}
	u := &r.unsent
	if u.held = hold; hold {
		return
	}
	for level := range r.intake.Due().All {
		grant, full := r.intake.Review(level, now)
		if full {
			u.full.Add(level)
			r.HeldBack++
		} else if !grant.IsZero() {
			u.grants[level] = u.grants[level].Plus(grant)
			u.granted.Add(level)
			u.full.Remove(level)
		}
	}
}

// hear takes a note from the peer's writer.
func (r *Receiver) hear(now Time, n wire.Note) error {
	switch load := (room.Load{Bytes: int(n.Bytes), Messages: int(n.Messages)}); n.Op {
	case wire.OpAsk:
		if load.Bytes > r.config.MaxMessage {
			return r.dec.tooLarge(load.Bytes)
		}
		r.intake.Ask(n.Level, load.Bytes)
	case wire.OpBacklog:
		r.intake.Hint(n.Level, load)
	case wire.OpForget:
		r.intake.Forget(n.Level)
	case wire.OpReturn:
		if !r.intake.At(n.Level).Return(load) {
			return wire.Malformed("the peer returns room that it was never promised")
		}
	case wire.OpMark:
		r.unsent.echo, r.unsent.echoAt = n.Bytes, wire.MicrosOf(now)
	case wire.OpHurry:
		r.acks.due = r.acks.due || r.acks.told < r.acks.received
	default:
	}
	return nil
}

func (r *Receiver) appendNotes(b []byte) []byte {
	u := &r.unsent
	for level := range u.granted.All {
		b = note(wire.OpGrant, level, u.grants[level]).Append(b)
		u.grants[level] = room.Load{}
	}
	for level := range u.full.All {
		b = note(wire.OpFull, level, room.Load{}).Append(b)
	}
	if u.echo != 0 {
		b = wire.Note{Op: wire.OpEcho, Bytes: u.echo, Messages: uint32(u.echoAt)}.Append(b)
	}
	u.granted, u.full, u.echo = 0, 0, 0
	return b
}

// Full reports whether the driver should stop reading until the intake changes, because
// Ceph has sent too many small messages.
func (r *Receiver) Full() bool {
	// A payload that is being read has asked for its own room.
	return r.pauses != nil && r.dec != nil && !r.dec.waitsForMemory() && r.pauses.full()
}
