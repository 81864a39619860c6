//go:build linux

package shm

import "github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"

// pollBytes is what one poll copies for one queue pair before it turns to the
// next, so that the caller finds the bytes still in the cache.
const pollBytes = 96 << 10

// receive copies the peer's sends into posted receives.
func (q *qp) receive(dst []verbs.Completion) (n int) {
	for copied := 0; n < len(dst) && copied < pollBytes; n++ {
		s := q.peer.slot(q.taken)
		if s.number.Load() != q.taken+1 || !q.ready() {
			break
		}
		into := q.receives.posted.At(0).Into
		shape := s.shape // Once, since the peer could change it.
		length, overflow, status := q.copySend(into, s, shape)
		if status != verbs.Success {
			q.fail(verbs.OpReceive, status, status.String())
			break
		}
		q.succeed(&dst[n], q.receives.take(), verbs.OpReceive, length)
		dst[n].Overflow = overflow
		q.taken++
		q.untold, q.owesBell = true, q.owesBell || shape.signalled != 0
		copied += length
	}
	return n
}

func (q *qp) succeed(done *verbs.Completion, id verbs.RequestID, op verbs.Op, length int) {
	done.ID, done.QP, done.Op, done.Length = id, q.endpoint.QP, op, uint32(length)
	done.Status, done.Overflow, done.DeviceTime = verbs.Success, 0, 0
}

// ready reports whether there is a receive for the send that has come.
func (q *qp) ready() bool {
	ready := q.receives.posted.Len() > 0
	if !ready && !q.notReady {
		q.device.provider.notReady.Add(1)
	}
	if q.notReady = !ready; q.notReady && q.profile.IWARP {
		q.fail(verbs.OpOther, verbs.Flushed, "a send found no receive")
	}
	return ready
}

func (q *qp) copySend(into verbs.Segment, s *slot, shape shape) (length int, overflow verbs.Overflow, status verbs.Status) {
	if r, _ := q.device.locate(into, verbs.LocalWrite); r == nil {
		return 0, 0, verbs.LocalProtectionError
	}
	if shape.inline > maxInline || int(shape.references) > maxReferences {
		return 0, 0, verbs.BadResponse
	}
	if shape.references == 0 {
		if q.profile.IWARP && q.peer.failed() != verbs.Success {
			return 0, 0, verbs.RetriesExceeded
		}
		if int(shape.inline) > len(into.Bytes) {
			return 0, 0, verbs.LocalLengthError
		}
		return copy(into.Bytes, s.body[:shape.inline]), 0, verbs.Success
	}
	references := s.references()[:shape.references]
	for i := range references {
		length += int(references[i].length)
	}
	space := into.Bytes
	if get := q.cq.config.Overflow; length > len(space) && get != nil {
		space, overflow = get(length)
	}
	if length > len(space) {
		return 0, 0, verbs.LocalLengthError
	}
	return length, overflow, q.gather(space[:length], references)
}

// gather fills space from the peer's references, which it may have changed since they were measured.
func (q *qp) gather(space []byte, references []reference) verbs.Status {
	onPage := true
	for _, ref := range references {
		onPage = onPage && ref.file == pageFile
		from, ok := q.follow(ref)
		if !ok || len(from) > len(space) {
			return q.unlessPeerFailed(verbs.BadResponse)
		}
		space = space[copy(space, from):]
	}
	if len(space) > 0 {
		return verbs.BadResponse
	}
	if onPage && !q.profile.IWARP { // It may have completed early, so it must outlast its sender.
		return verbs.Success
	}
	q.endCopy()
	return q.unlessPeerFailed(verbs.Success)
}

// unlessPeerFailed is for a copy from a peer that, if it has failed, may have let go of the memory.
func (q *qp) unlessPeerFailed(status verbs.Status) verbs.Status {
	if q.peer.failed() != verbs.Success {
		return verbs.RetriesExceeded
	}
	return status
}

// follow returns the bytes of the peer's that a reference names, if it has them.
func (q *qp) follow(ref reference) ([]byte, bool) {
	// A file is passed before the first reference to it. Ahead of it may be others, those
	// to forget, and a packet for each send that had no bell to ring.
	f := q.link.file(ref.file)
	for left := 2*maxFiles + maxDepth; f == nil; left-- {
		if left == 0 || !q.listen() {
			return nil, false
		}
		f = q.link.file(ref.file)
	}
	mem := f.mem
	if ref.offset > uint64(len(mem)) || uint64(ref.length) > uint64(len(mem))-ref.offset {
		return nil, false
	}
	return mem[ref.offset:][:ref.length], true
}

// endCopy keeps a processor that reorders loads from checking that the source
// still stood before it has finished reading it.
func (q *qp) endCopy() { q.fence.Add(1) }

// tellTaken lets the peer complete its sends. It waits for the poll after the
// one that took them, so that an answer to them goes out first.
func (q *qp) tellTaken() {
	q.own.taken.Store(q.taken)
	if q.owesBell {
		q.wakePeer()
	}
	q.untold, q.owesBell = false, false
}
