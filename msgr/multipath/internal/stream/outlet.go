package stream

import (
	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath/internal/frame"
)

// Up to maxInline bytes of a payload are copied behind its header, which costs
// less than a second reference and a second piece for the link.
const maxInline = 480

// kinds is a set of frames that carry no payload. Each tells the state at the
// time that it is sent, so however often one is due, it is sent once, and a
// blocked link's queue does not grow.
type kinds uint16

func kindsOf(k frame.Kind) kinds { return 1 << k }

// timed are the frames that measure a round trip.
const timed kinds = 1<<frame.Ping | 1<<frame.Pong

// An outlet puts frames on a link.
type outlet struct {
	path  *Path
	queue chunkpool.List // what the link has yet to take
	due   kinds          // frames to send once the queue is empty

	sent, acked uint32 // payload bytes, modulo 2³²
	reported    uint32 // of the intake's, in the last frame
	wantsAck    bool   // the next frame asks for one
	unasked     int    // payload bytes sent since an ack was asked for
}

func (o *outlet) inFlight() int { return int(o.sent - o.acked) }

// tell has a frame sent at the next Flush.
func (o *outlet) tell(k frame.Kind) {
	if p := o.path; p.link != nil {
		o.due |= kindsOf(k)
		p.stream.driver.Wake()
	}
}

// sendDue sends the frames that are due, in one write.
func (o *outlet) sendDue() {
	if o.due == 0 || o.queue.Len() > 0 {
		return
	}
	p := o.path
	var withheld kinds
	if !p.health.quiet() {
		withheld = timed
	}
	// Any frame serves as an Ack, so that comes last.
	for _, k := range [...]frame.Kind{frame.Announce, frame.Ping, frame.Pong, frame.Resend, frame.End, frame.Close, frame.Ack} {
		if o.due&^withheld&kindsOf(k) == 0 {
			continue
		}
		space := o.reserve(frame.HeaderSize)
		if space == nil {
			break
		}
		o.stamp(space, k, o.value(k), 0)
		p.stream.memory.Headers.Commit(&o.queue, frame.HeaderSize)
	}
	if o.due&timed == 0 {
		p.health.draining = false
	}
	if o.queue.Len() > 0 {
		p.check(p.link.Write(&o.queue))
	}
}

// value returns the Value of a frame that is about to leave.
func (o *outlet) value(k frame.Kind) uint64 {
	s, h := o.path.stream, &o.path.health
	switch k {
	case frame.Ping:
		h.pinging, h.pingSent = true, s.driver.Now()
	case frame.Pong:
		return uint64(s.driver.Now() - h.pingCame)
	case frame.Announce:
		return s.settings.Value()
	case frame.End:
		return s.sender.sent
	default:
	}
	return 0
}

// load queues a frame with the first n bytes of src, which belong at offset in the
// stream, and reports whether it could.
func (o *outlet) load(src *chunkpool.List, n int, offset uint64) bool {
	inline := n
	if n > maxInline {
		if inline = src.Pieces()[0].Len(); inline > maxInline {
			inline = 0
		}
	}
	space := o.reserve(frame.HeaderSize + inline)
	if space == nil {
		return false
	}
	if o.unasked += n; o.unasked >= o.path.budget.stride() {
		o.wantsAck = true
	}
	o.stamp(space, frame.Data, offset, n)
	src.Peek(space[frame.HeaderSize:][:inline])
	o.path.stream.memory.Headers.Commit(&o.queue, frame.HeaderSize+inline)
	if n > inline {
		src.ShareTo(&o.queue, inline, n-inline)
	}
	return true
}

// reserve returns space for a frame. If even the pool's reserve has run out, it
// returns nil, and the next heartbeat tries again.
func (o *outlet) reserve(n int) []byte {
	s := o.path.stream
	space, err := s.memory.Headers.Reserve(n)
	if err != nil {
		s.heartbeat.rouse()
		return nil
	}
	return space
}

// stamp writes a header, with all that rides on it.
func (o *outlet) stamp(space []byte, k frame.Kind, value uint64, length int) {
	r := &o.path.stream.receiver
	r.advertised, o.reported = r.windowEnd(), o.path.in.received
	h := frame.Header{
		Kind: k, Length: uint32(length), Value: value,
		Ack: r.next, Window: uint32(r.advertised - r.next), PathAck: o.reported,
	}
	if o.wantsAck {
		h.Flags, o.wantsAck, o.unasked = frame.AckNow, false, 0
	}
	if r.complete() {
		h.Flags |= frame.EndSeen
	}
	h.Put((*[frame.HeaderSize]byte)(space))
	o.due &^= kindsOf(k) | kindsOf(frame.Ack)
}
