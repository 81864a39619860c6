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
		if q.taken == 0 && !q.takeFiles() {
			break
		}
		into := q.receives.posted.At(0).Into
		shape := s.shape // Once, since the peer could change it.
		length, status := q.copySend(into, s, shape)
		if status != verbs.Success {
			q.fail(verbs.OpReceive, status, status.String())
			break
		}
		q.succeed(&dst[n], q.receives.take(), verbs.OpReceive, length)
		q.taken++
		q.untold, q.owesBell = true, q.owesBell || shape.signalled != 0
		copied += length
	}
	return n
}

// takeFiles maps all that the peer passed before its first send, and reports whether
// it could. The peer's bells are bounded too: it rings once for each send, at most.
func (q *qp) takeFiles() bool {
	for more, left := true, maxFiles+maxDepth; more && left > 0; left-- {
		more = q.listen()
	}
	return !q.failed
}

func (q *qp) succeed(done *verbs.Completion, id verbs.RequestID, op verbs.Op, length int) {
	done.ID, done.QP, done.Op, done.Length = id, q.endpoint.QP, op, uint32(length)
	done.Status, done.DeviceTime = verbs.Success, 0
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

func (q *qp) copySend(into verbs.Segment, s *slot, shape shape) (length int, status verbs.Status) {
	if r, _ := q.device.locate(into, verbs.LocalWrite); r == nil {
		return 0, verbs.LocalProtectionError
	}
	if shape.inline > maxInline || int(shape.references) > maxReferences {
		return 0, verbs.BadResponse
	}
	if shape.references == 0 {
		if q.profile.IWARP && q.peer.failed() != verbs.Success {
			return 0, verbs.RetriesExceeded
		}
		if int(shape.inline) > len(into.Bytes) {
			return 0, verbs.LocalLengthError
		}
		return copy(into.Bytes, s.body[:shape.inline]), verbs.Success
	}
	for _, ref := range s.references()[:shape.references] {
		from, ok := q.follow(ref)
		if !ok {
			return 0, verbs.BadResponse
		}
		if len(from) > len(into.Bytes)-length {
			return 0, verbs.LocalLengthError
		}
		length += copy(into.Bytes[length:], from)
	}
	if q.endCopy(); q.peer.failed() != verbs.Success {
		return 0, verbs.RetriesExceeded // It may have used the memory again.
	}
	return length, verbs.Success
}

// follow returns the bytes of the peer's that a reference names, if it has them.
func (q *qp) follow(ref reference) ([]byte, bool) {
	// A file is passed before the first reference to it.
	for int(ref.file) >= len(q.link.received) {
		if !q.listen() {
			return nil, false
		}
	}
	mem := q.link.received[ref.file].mem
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
