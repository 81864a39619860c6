package stream

import (
	"slices"
	"sort"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath/internal/frame"
)

// maxRuns bounds the reorder buffer's entries. Reads cut a segment into a few.
const maxRuns = 4 * maxSegments

// A run is a range of the stream that has arrived ahead of its turn.
type run struct {
	start, end uint64
	buf        chunkpool.Buf
	inPost     bool // buf is a slice of the reader's buffer, where it belongs
}

// reorder is the reorder buffer, and the memory that it shares with the backlog.
type reorder struct {
	early      []run // in order of start
	earlyBytes int
	reneged    bool // bytes were dropped, and the peer has yet to be told

	tail         chunkpool.Buf // the unused end of a chunk that short runs share
	landingBytes int           // given out by store, and being filled
	charged      int           // to the quota
	starved      bool          // the last store failed
}

// survey looks at the next n bytes on p. It returns how many of them are alike,
// and whether those are needed or are to be dropped.
func (s *Stream) survey(p *Path, n int) (alike int, needed bool) {
	switch {
	case p.shedding:
		return n, false
	case p.off < s.next:
		return int(min(uint64(n), s.next-p.off)), false
	case len(s.early) == 0:
		return n, true
	}
	i := s.after(p.off)
	if i > 0 && s.early[i-1].end > p.off {
		return min(n, int(s.early[i-1].end-p.off)), false
	}
	if i < len(s.early) {
		n = min(n, int(s.early[i].start-p.off))
	}
	return n, true
}

// after returns the index of the first run that starts after off.
func (s *Stream) after(off uint64) int {
	return sort.Search(len(s.early), func(i int) bool { return s.early[i].start > off })
}

// keep takes over a run, whether or not it is early.
func (s *Stream) keep(r run) {
	if r.start > s.next && (len(s.early) >= maxRuns || s.earlyBytes+r.buf.Len() > s.config.Window) {
		r.buf.Release() // It takes overlapping copies, or a hostile peer, to get here.
		s.reneged = true
		return
	}
	s.early = slices.Insert(s.early, s.after(r.start), r)
	s.earlyBytes += r.buf.Len()
	if r.start <= s.next {
		s.advance()
	}
}

// promote moves the runs whose turn has come to the reader.
func (s *Stream) promote() {
	done := 0
	for ; done < len(s.early) && s.early[done].start <= s.next; done++ {
		r := s.early[done]
		s.earlyBytes -= r.buf.Len()
		s.fillPost() // A run that is in place must have nothing queued before it.
		if r.end > s.next && !r.inPost {
			s.ready.Append(r.buf.Slice(int(s.next-r.start), r.buf.Len()))
		} else {
			r.buf.Release()
		}
		s.next = max(s.next, r.end)
	}
	s.early = slices.Delete(s.early, 0, done)
}

// shed drops the rest of p's segment. The sender still has it.
func (s *Stream) shed(p *Path) { p.shedding, s.reneged = true, true }

// askAgain asks the peer for whatever has been dropped.
func (s *Stream) askAgain() {
	if s.reneged {
		s.reneged = false
		s.oweAll(frame.Resend)
	}
}

func (s *Stream) dropEarly() {
	for _, r := range s.early {
		r.buf.Release()
	}
	s.early, s.earlyBytes = nil, 0
	s.dropTail()
}

// relieve is a heartbeat's look at memory. A pool that has run out may be full
// of runs that wait for a segment that cannot be read without memory, so they
// are given up, and asked for again. It reports whether links cannot be read.
func (s *Stream) relieve() (deaf bool) {
	s.dropTail()
	suspect := slices.ContainsFunc(s.up, func(p *Path) bool { return p.asked && !p.heard })
	deaf = suspect && s.memory.exhausted()
	if deaf && len(s.early) > 0 {
		s.dropEarly()
		s.reneged = true
	}
	s.account()
	s.reviewScarcity(deaf)
	if !s.clearing {
		s.askAgain()
	}
	if s.starved && (s.ready.Len() == 0 || s.memory.plentiful()) {
		s.starved = false
	}
	if slices.ContainsFunc(s.up, func(p *Path) bool { return p.held }) {
		s.delay()
	}
	return deaf
}
