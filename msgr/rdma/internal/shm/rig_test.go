//go:build linux

package shm

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

const (
	testDepth  = 4
	testMemory = 1 << 20
)

// A side is a device with a completion queue and some registered memory. Tests
// drive both sides from one goroutine, so nothing in them waits.
type side struct {
	t      *testing.T
	device verbs.Device
	cq     verbs.CQ
	mem    verbs.Memory
	key    verbs.Key
	depth  int // of the send queues that it makes
}

func newSides(t *testing.T, profile Profile) (a, b *side) {
	testenv.NoLeaks(t)
	provider := &Provider{Profile: profile}
	return newSide(t, provider), newSide(t, provider)
}

func newSide(t *testing.T, provider *Provider) *side {
	fd, mem, err := createFile(testMemory)
	require.NoError(t, err)
	s := &side{t: t, mem: verbs.Memory{Bytes: mem, InFile: true, FD: fd}, depth: testDepth}
	s.device, err = provider.Open(DeviceName)
	require.NoError(t, err)
	registration, err := s.device.Register(s.mem, verbs.LocalWrite)
	require.NoError(t, err)
	s.key = registration.Key
	s.cq, err = s.device.CreateCQ(verbs.CQConfig{ID: 7, Depth: min(256, s.device.Limits().MaxCQDepth)})
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.NoError(t, s.cq.Close())
		assert.NoError(t, s.device.Deregister(registration))
		assert.Empty(t, s.device.(*device).files, "files still mapped")
		assert.NoError(t, s.device.Close())
		assert.NoError(t, unix.Munmap(mem))
		assert.NoError(t, unix.Close(fd))
	})
	return s
}

func (s *side) newQP(dialler bool) *qp {
	q, err := s.cq.CreateQP(verbs.QPConfig{SendDepth: s.depth, ReceiveDepth: testDepth, Segments: 2, Inline: 64, Dialler: dialler})
	require.NoError(s.t, err)
	s.t.Cleanup(func() { assert.NoError(s.t, q.Close()) })
	return q.(*qp)
}

// join returns a queue pair on a, which dials, and its peer on b.
func join(a, b *side) (near, far *qp) {
	near, far = a.newQP(true), b.newQP(false)
	reads := min(a.device.Limits().MaxReads, b.device.Limits().MaxReads)
	require.NoError(a.t, far.Connect(verbs.Route{Peer: near.Endpoint(), Reads: reads}))
	require.NoError(a.t, near.Connect(verbs.Route{Peer: far.Endpoint(), Reads: reads}))
	a.poll()
	b.poll()
	return near, far
}

func (s *side) segment(at, n int) verbs.Segment {
	return verbs.Segment{Bytes: s.mem.Bytes[at : at+n], Key: s.key}
}

func (s *side) rung() bool {
	for {
		if n, err := unix.Poll([]unix.PollFd{{Fd: int32(s.cq.FD()), Events: unix.POLLIN}}, 0); err == nil {
			return n > 0
		}
	}
}

// poll returns all the completions that there are.
func (s *side) poll() (all []verbs.Completion) {
	for s.rung() {
		s.cq.Acknowledge()
	}
	for {
		var batch [3]verbs.Completion
		n, err := s.cq.Poll(batch[:])
		require.NoError(s.t, err)
		if all = append(all, batch[:n]...); n == 0 {
			return all
		}
	}
}

func (s *side) statuses() (statuses []verbs.Status) {
	for _, done := range s.poll() {
		statuses = append(statuses, done.Status)
	}
	return statuses
}

func (s *side) receive(q *qp, at, n int) {
	_, err := q.PostReceives([]verbs.Receive{{ID: verbs.RequestID(at), Into: s.segment(at, n)}})
	require.NoError(s.t, err)
}

func (s *side) send(q *qp, send verbs.Send) {
	_, err := q.PostSends([]verbs.Send{send})
	require.NoError(s.t, err)
}

// expose exposes a range for the length of the test, unless it is revoked first.
func (s *side) expose(q *qp, at, n int) verbs.Exposure {
	e, err := q.Expose(verbs.Memory{Bytes: s.mem.Bytes[at : at+n], InFile: true, FD: s.mem.FD, Offset: int64(at)})
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = q.Revoke(e) })
	return e
}

func (s *side) read(q *qp, from verbs.Remote, n int) []verbs.Status {
	_, err := q.PostReads([]verbs.Read{{Into: s.segment(0, n), From: from}})
	require.NoError(s.t, err)
	return s.statuses()
}
