//go:build linux

package shm

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// sendOf fills a part of its memory with a byte, and sends that.
func (s *side) sendOf(q *qp, b byte, length int) {
	segment := s.segment(int(b)*length, length)
	copy(segment.Bytes, bytes.Repeat([]byte{b}, length))
	s.send(q, verbs.Send{Segments: []verbs.Segment{segment}, Signalled: true})
}

func TestALoneSendToASleepingPeerCompletesAtOnceAndWakesItsSenderNoMore(t *testing.T) {
	a, b := newSides(t, Profile{})
	near, far := join(a, b)
	for round := range byte(3 * testDepth) {
		b.receive(far, 0, maxEarly)
		require.NoError(t, b.cq.Arm())
		a.sendOf(near, round+1, maxEarly)
		require.Equal(t, statuses{verbs.Success}, a.statuses())
		clear(a.mem.Bytes)
		require.NoError(t, a.cq.Arm())

		require.Equal(t, statuses{verbs.Success}, b.statuses())
		require.Equal(t, bytes.Repeat([]byte{round + 1}, maxEarly), b.mem.Bytes[:maxEarly])
		require.False(t, a.rung())
		a.cq.Disarm()
		b.cq.Disarm()
	}
}

func TestAFullQueueBehindAnEarlySendOverwritesNothing(t *testing.T) {
	const length = 100
	a, b := newSides(t, Profile{})
	near, far := join(a, b)
	require.NoError(t, b.cq.Arm())
	a.sendOf(near, 0, length)
	require.Len(t, a.poll(), 1)
	for i := range byte(testDepth) {
		a.sendOf(near, i+1, length)
	}
	require.Empty(t, a.poll(), "the rest wait for the peer")

	completed := 0
	for i := range byte(testDepth + 1) {
		b.receive(far, 0, length)
		require.Equal(t, statuses{verbs.Success}, b.statuses())
		assert.Equal(t, bytes.Repeat([]byte{i}, length), b.mem.Bytes[:length])
		completed += len(a.poll())
	}
	assert.Equal(t, testDepth, completed)
	assert.Zero(t, near.spill.used)
}

func TestEverySendArrivesThoughItsSenderPollsOnlyWhenRung(t *testing.T) {
	const length = 100
	for depth := 1; depth <= 4; depth++ {
		a, b := newSides(t, Profile{})
		a.depth = depth
		near, far := join(a, b)
		require.NoError(t, b.cq.Arm())
		a.sendOf(near, 0, length)
		posted := 1
		for room := depth - 1 + len(a.poll()); room > 0; room-- {
			a.sendOf(near, byte(posted), length)
			posted++
		}
		require.NoError(t, a.cq.Arm())
		for i := range posted {
			b.receive(far, 0, length)
			require.Equal(t, statuses{verbs.Success}, b.statuses(), "send %d, at a depth of %d", i, depth)
			if a.rung() {
				a.poll()
				require.NoError(t, a.cq.Arm())
			}
		}
	}
}

func TestASendThatHasCompletedArrivesThoughItsSenderFails(t *testing.T) {
	const length = 100
	a, b := newSides(t, Profile{})
	near, far := join(a, b)
	b.receive(far, 0, length)
	require.NoError(t, b.cq.Arm())
	a.sendOf(near, 1, length)
	require.Equal(t, statuses{verbs.Success}, a.statuses())
	require.NoError(t, near.Fail())

	require.Equal(t, statuses{verbs.Success}, b.statuses())
	assert.Equal(t, bytes.Repeat([]byte{1}, length), b.mem.Bytes[:length])
}
