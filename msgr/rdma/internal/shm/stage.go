//go:build linux

package shm

import "github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"

// A ring shares out an area of the page. Its parts come back in the order of taking.
type ring struct{ size, next, used int }

// take returns where n bytes may go. More than its size may go in a ring that is empty.
func (r *ring) take(n int) (at int, ok bool) {
	if r.used == 0 {
		r.next, r.used = n, n // A quiet queue pair touches only the first page.
		return 0, true
	}
	at, skipped := r.next, 0
	if at+n > r.size {
		at, skipped = 0, max(r.size-at, 0)
	}
	if r.used+skipped+n > r.size {
		return 0, false
	}
	r.next, r.used = at+n, r.used+skipped+n
	return at, true
}

// copyToStage copies a whole send to the page, if there is room.
func (q *qp) copyToStage(s *slot, segments []verbs.Segment, record *unfinished) bool {
	length, before := 0, q.stage.used
	for _, segment := range segments {
		length += len(segment.Bytes)
	}
	at, ok := q.stage.take(length)
	if !ok {
		return false
	}
	record.staged = q.stage.used - before
	s.references()[0] = reference{uint64(stageStart + at), uint32(length), pageFile}
	for _, segment := range segments {
		at += copy(q.own.stage[at:], segment.Bytes)
	}
	return true
}

// delayed is the last of the sends that have been posted. The first of them is waiting for
// its slot or for room on the stage, and the rest keep their order.
type delayed struct {
	count uint32
	sends []verbs.Send // by slot; they keep their slices, so that this allocates only at first
}

func (d *delayed) add(count uint32, send *verbs.Send, slots int) {
	if d.sends == nil {
		d.sends = make([]verbs.Send, slots)
	}
	own := d.at(count)
	own.Inline, own.Segments = append(own.Inline[:0], send.Inline...), append(own.Segments[:0], send.Segments...)
	own.Signalled = send.Signalled
	d.count++
}

func (d *delayed) at(count uint32) *verbs.Send { return &d.sends[int(count)&(len(d.sends)-1)] }

// fillDelayed takes back the room of the sends that the peer has taken, and gives it to
// those that wait. It cannot be left to a completion, which may be due only for one of these.
func (q *qp) fillDelayed() {
	d := &q.delayed
	untaken := max(q.posted-q.peer.taken.Load(), d.count)
	for i := range q.sends.Len() - int(untaken) {
		send := q.sends.At(i)
		q.stage.used, send.staged = q.stage.used-send.staged, 0
	}
	for d.count > 0 && q.fill(q.posted-d.count, d.at(q.posted-d.count), q.sends.At(q.sends.Len()-int(d.count))) {
		d.count--
		q.used = true
		q.wakePeer()
	}
}
