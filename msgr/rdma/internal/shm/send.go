//go:build linux

package shm

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

func (q *qp) PostSends(sends []verbs.Send) (n int, err error) {
	for n < len(sends) && err == nil {
		if err = q.postSend(&sends[n]); err == nil {
			n++
		}
	}
	q.cq.expect(n)
	q.cq.activate(q)
	if n > 0 && !q.failed {
		q.wakePeer()
	}
	return n, err
}

// checkRoom says whether the send queue takes another request.
func (q *qp) checkRoom() error {
	if !q.connected {
		return fmt.Errorf("the queue pair is not connected: %w", unix.EINVAL)
	}
	if q.sends.Len()+q.reads.Len()+q.binds+q.windowRequests.Len() >= q.config.SendDepth {
		return fmt.Errorf("the send queue is full: %w", unix.ENOMEM)
	}
	return q.checkPost()
}

func (q *qp) postSend(send *verbs.Send) error {
	if err := q.checkRoom(); err != nil {
		return err
	}
	if len(send.Inline) > q.MaxInline() || len(send.Segments) > q.config.Segments || len(send.Inline) > 0 && len(send.Segments) > 0 {
		return fmt.Errorf("a send of %d inline bytes and %d segments: %w", len(send.Inline), len(send.Segments), unix.EINVAL)
	}
	if q.profile.IWARP && !q.config.Dialler && q.posted == 0 && q.taken == 0 {
		q.fail(verbs.OpSend, verbs.LocalOperationError, "on iWARP the dialling end must send first")
	}
	record := q.sends.Add()
	*record = unfinished{id: send.ID, signalled: send.Signalled, inline: len(send.Segments) == 0}
	if !q.failed && !q.fillEarly(send) && (q.delayed.count > 0 || !q.fill(q.posted, send, record)) {
		q.delayed.add(q.posted, send, len(q.own.slots))
	}
	q.posted++
	if send.Signalled {
		q.signalled++
	}
	return nil
}

var errUnregistered = errors.New("a segment is not in the memory that its key names")

// fill writes the slot of the send that has count before it. It reports false if the send
// must wait for its slot or for room on the stage, or has failed the queue pair.
func (q *qp) fill(count uint32, send *verbs.Send, record *unfinished) bool {
	behindEarly := q.early.untaken && q.earlyUntaken(q.peer.taken.Load())
	if behindEarly && int(count-q.early.count) == len(q.own.slots) {
		return false
	}
	s, shape := q.own.slot(count), shape{inline: uint16(len(send.Inline)), references: uint8(len(send.Segments))}
	if len(send.Segments) > 0 {
		switch referred, err := q.refer(s, send.Segments, record); {
		case err != nil:
			q.fail(verbs.OpSend, verbs.LocalProtectionError, err.Error())
			return false
		case referred:
		case q.copyToStage(s, send.Segments, record):
			shape.references = 1
		default:
			return false
		}
	}
	// The peer is reading the first line again and again, so write it last and
	// all at once.
	const first = cacheLine - slotHeader
	inline := send.Inline
	if len(inline) > first {
		copy(s.body[first:], inline[first:])
		inline = inline[:first]
	}
	copy(s.body[:], inline)
	if send.Signalled || record.staged > 0 || behindEarly { // A later send may wait for its room.
		shape.signalled = 1
	}
	s.shape = shape
	s.number.Store(count + 1)
	return true
}

// Segments shorter than maxSpill are copied to the page, while it has room. They
// are as a rule headers, in memory that is about to be written again. If the peer
// read them in place, each of those writes would wait to get its cache line back.
// One copy waits for all the lines at once.
const maxSpill = 4096

// refer tells the peer where to find each segment's bytes, if it can reach them all.
func (q *qp) refer(s *slot, segments []verbs.Segment, record *unfinished) (referred bool, err error) {
	before, referred, total := q.spill, true, 0
	for i, segment := range segments {
		r, offset := q.device.locate(segment, 0)
		if r == nil {
			return false, errUnregistered
		}
		length := len(segment.Bytes)
		total += length
		if length < maxSpill {
			if at, ok := q.spill.take(length); ok {
				copy(q.own.spill[at:], segment.Bytes)
				s.references()[i] = reference{uint64(spillStart + at), uint32(length), pageFile}
				continue
			}
		}
		if referred = referred && q.share(r.file); referred {
			s.references()[i] = reference{uint64(r.Offset) + uint64(offset), uint32(length), r.file.name}
		}
	}
	if referred {
		record.spilled = q.spill.used - before.used
		return true, nil
	}
	if q.spill = before; total > maxStaged {
		return false, fmt.Errorf("a send of %d bytes is too long to copy", total)
	}
	return false, nil
}

// retireSends completes the signalled sends that the peer has taken, and frees
// the slots up to the last of them.
func (q *qp) retireSends(dst []verbs.Completion) (n int) {
	taken := q.peer.taken.Load()
	untaken := q.posted - taken
	if q.profile.IWARP {
		untaken = q.unsent(untaken)
	} else if q.earlyUntaken(taken) {
		untaken--
	}
	if untaken > uint32(q.sends.Len()) || untaken < q.delayed.count {
		q.fail(verbs.OpSend, verbs.BadResponse, "the peer has miscounted our sends")
		return 0
	}
	for i := 0; i < q.sends.Len()-int(untaken) && n < len(dst); i++ {
		if send := *q.sends.At(i); send.signalled {
			q.succeed(&dst[n], send.id, verbs.OpSend, 0)
			n++
			for ; i >= 0; i-- {
				q.retire()
			}
		}
	}
	return n
}

// unsent returns how many of the sends that the peer has not taken must wait for it
// on iWARP. The inline ones at their head count as sent, while the ring can keep them.
func (q *qp) unsent(untaken uint32) uint32 {
	left := min(int(untaken), q.sends.Len())
	for left > 0 && q.sends.At(q.sends.Len()-left).inline && int(untaken)+q.config.SendDepth <= len(q.own.slots) {
		left--
	}
	return uint32(left)
}

func (q *qp) retire() verbs.RequestID {
	send := *q.sends.At(0)
	q.sends.Drop()
	if send.signalled {
		q.signalled--
	}
	q.spill.used -= send.spilled
	q.stage.used -= send.staged
	q.cq.outstanding--
	return send.id
}
