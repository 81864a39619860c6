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

// A reorder is the reorder buffer.
type reorder struct {
	stream  *Stream
	runs    []run // in order of start
	bytes   int
	dropped bool // bytes were, and the peer has yet to be told
}

// survey looks at n bytes of the stream. It returns how many of them are alike, and
// whether those are missing.
func (o *reorder) survey(off uint64, n int) (alike int, missing bool) {
	switch next := o.stream.receiver.next; {
	case off < next:
		return int(min(uint64(n), next-off)), false
	case len(o.runs) == 0:
		return n, true
	}
	i := o.after(off)
	if i > 0 && o.runs[i-1].end > off {
		return min(n, int(o.runs[i-1].end-off)), false
	}
	if i < len(o.runs) {
		n = min(n, int(o.runs[i].start-off))
	}
	return n, true
}

// after returns the index of the first run that starts after off.
func (o *reorder) after(off uint64) int {
	return sort.Search(len(o.runs), func(i int) bool { return o.runs[i].start > off })
}

// keep takes over a run, whether or not it is early.
func (o *reorder) keep(r run) {
	s := o.stream
	early := r.start > s.receiver.next
	if early && (len(o.runs) >= maxRuns || o.bytes+r.buf.Len() > s.config.Window) {
		r.buf.Release() // It takes overlapping copies, or a hostile peer, to get here.
		o.dropped = true
		return
	}
	o.runs = slices.Insert(o.runs, o.after(r.start), r)
	o.bytes += r.buf.Len()
	if !early {
		s.receiver.advance(r.start)
	}
}

// promote moves the runs whose turn has come to the receiver.
func (o *reorder) promote() {
	to, done := &o.stream.receiver, 0
	for ; done < len(o.runs) && o.runs[done].start <= to.next; done++ {
		r := o.runs[done]
		o.bytes -= r.buf.Len()
		o.stream.reader.fillPost() // A run that is in place must have nothing queued before it.
		if r.end > to.next && !r.inPost {
			to.unread.Append(r.buf.Slice(int(to.next-r.start), r.buf.Len()))
		} else {
			r.buf.Release()
		}
		to.next = max(to.next, r.end)
	}
	o.runs = slices.Delete(o.runs, 0, done)
}

// askAgain asks the peer for whatever has been dropped.
func (o *reorder) askAgain() {
	if o.dropped {
		o.dropped = false
		o.stream.paths.tellAll(frame.Resend)
	}
}

// drop frees every run.
func (o *reorder) drop() {
	for _, r := range o.runs {
		r.buf.Release()
	}
	o.runs, o.bytes = nil, 0
	o.stream.store.dropTail()
}
