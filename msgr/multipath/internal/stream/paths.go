package stream

import (
	"cmp"
	"slices"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath/internal/frame"
)

// A pathSet is a stream's paths.
type pathSet struct {
	stream *Stream
	bySlot [frame.MaxPaths]*Path
	up     []*Path // those with a link; replaced, never changed, so safe to range over
}

// Join gives a link to a path that is down. The peer's greeting has been read
// from it, and ours is what remains to be written. The driver passes the link's
// events to the path.
func (s *Stream) Join(slot frame.Slot, link Link, greeting []byte) *Path {
	p := s.paths.add(slot, link)
	if s.announces {
		p.out.tell(frame.Announce)
	}
	if s.sender.ended {
		p.out.tell(frame.End)
	}
	p.out.tell(frame.Ping)
	s.heartbeat.rouse()
	p.out.queue.Append(chunkpool.Lend(greeting, nil))
	p.Drained()
	return p
}

// Drop takes a path's link away, if it has one.
func (s *Stream) Drop(slot frame.Slot, cause error) {
	if p := s.paths.bySlot[slot]; p != nil {
		p.drop(cause)
	}
}

// Forget clears the counters of a path that is down, so that its slot can serve
// another.
func (s *Stream) Forget(slot frame.Slot) { s.paths.bySlot[slot] = nil }

// Stats describes the path in a slot.
func (s *Stream) Stats(slot frame.Slot) (stats PathStats) {
	if p := s.paths.bySlot[slot]; p != nil {
		stats = p.stats
		stats.Latency, stats.InFlight = p.health.latency, p.out.inFlight()
	}
	return stats
}

// Posted reports whether any link has a buffer posted.
func (s *Stream) Posted() bool {
	return slices.ContainsFunc(s.paths.up, func(p *Path) bool { return p.in.posted() })
}

func (ps *pathSet) add(slot frame.Slot, link Link) *Path {
	p := cmp.Or(ps.bySlot[slot], &Path{stream: ps.stream, slot: slot})
	p.setLink(link)
	ps.bySlot[slot], ps.up = p, append(slices.Clone(ps.up), p)
	for _, q := range ps.up {
		q.health.nextDrain = 0 // A lone path's latency includes its queue.
	}
	return p
}

func (ps *pathSet) remove(p *Path) {
	ps.up = slices.DeleteFunc(slices.Clone(ps.up), func(q *Path) bool { return q == p })
}

// several reports whether the load is shared.
func (ps *pathSet) several() bool { return len(ps.up) > 1 }

// anyHeld reports whether a link has been left unread.
func (ps *pathSet) anyHeld() bool {
	return slices.ContainsFunc(ps.up, func(p *Path) bool { return p.in.held })
}

func (ps *pathSet) tellAll(k frame.Kind) {
	for _, p := range ps.up {
		p.out.tell(k)
	}
}
