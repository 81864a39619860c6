//go:build linux

package shm

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

type statuses = []verbs.Status

var hello = verbs.Send{Inline: []byte("hello"), Signalled: true}

func TestSendsOfEveryShapeArriveWhole(t *testing.T) {
	a, b := newSides(t, Profile{})
	near, far := join(a, b)
	r := testenv.Rand(t)
	for i := range a.mem.Bytes {
		a.mem.Bytes[i] = byte(r.Uint32())
	}
	const room = 4 * maxSpill
	for range 500 {
		var want [testDepth][]byte
		for i := range want {
			send := verbs.Send{Signalled: i == testDepth-1}
			for range r.IntN(3) {
				segment := a.segment(r.IntN(testMemory/2), 1+r.IntN(room/2))
				send.Segments, want[i] = append(send.Segments, segment), append(want[i], segment.Bytes...)
			}
			if send.Segments == nil {
				send.Inline = a.mem.Bytes[i:][:r.IntN(65)]
				want[i] = send.Inline
			}
			b.receive(far, i*room, room)
			a.send(near, send)
		}
		done := b.poll()
		require.Len(t, done, testDepth)
		for i := range done {
			require.True(t, bytes.Equal(want[i], b.mem.Bytes[done[i].ID:][:done[i].Length]))
		}
		require.Equal(t, statuses{verbs.Success}, a.statuses())
	}
}

func TestTheSpillRingNeverOverlaps(t *testing.T) {
	type taken struct{ at, n, cost int }
	r := testenv.Rand(t)
	s := ring{size: spillSize}
	var live []taken
	for range 5000 {
		n, before := 1+r.IntN(maxSpill), s.used
		if at, ok := s.take(n); ok {
			require.LessOrEqual(t, at+n, spillSize)
			for _, other := range live {
				require.True(t, at >= other.at+other.n || other.at >= at+n)
			}
			live = append(live, taken{at, n, s.used - before})
		}
		if len(live) > 0 && r.IntN(5) < 4 {
			s.used, live = s.used-live[0].cost, live[1:]
		}
	}
}

func TestOnlyAPolledCompletionFreesSlots(t *testing.T) {
	a, b := newSides(t, Profile{})
	near, far := join(a, b)
	for i := range testDepth {
		b.receive(far, 0, 8)
		a.send(near, verbs.Send{Signalled: i == 1})
	}
	assert.Len(t, b.poll(), testDepth)
	_, err := near.PostSends([]verbs.Send{hello})
	assert.ErrorIs(t, err, unix.ENOMEM, "all have arrived, but nothing has been polled")

	assert.Len(t, a.poll(), 1)
	n, err := near.PostSends([]verbs.Send{hello, hello, hello})
	assert.Equal(t, 2, n, "the signalled one and the one before it")
	assert.ErrorIs(t, err, unix.ENOMEM)
}

func TestPostsBeyondTheLimitsAreRefused(t *testing.T) {
	a, b := newSides(t, Profile{})
	_, err := a.newQP(true).PostSends([]verbs.Send{hello})
	assert.ErrorContains(t, err, "not connected")

	near, _ := join(a, b)
	one := a.segment(0, 1)
	for _, send := range []verbs.Send{{Inline: make([]byte, 65)}, {Segments: []verbs.Segment{one, one, one}}} {
		_, err := near.PostSends([]verbs.Send{send})
		assert.ErrorIs(t, err, unix.EINVAL)
	}
	n, err := near.PostReceives(make([]verbs.Receive, testDepth+1))
	assert.Equal(t, testDepth, n)
	assert.ErrorIs(t, err, unix.ENOMEM)

	_, err = near.Expose(verbs.Memory{Bytes: make([]byte, 1)})
	assert.ErrorIs(t, err, verbs.ErrUnsupported)
}

func TestABadSegmentFailsAndTheRestIsFlushed(t *testing.T) {
	for name, bad := range map[string]func(*side) verbs.Segment{
		"Key":     func(s *side) verbs.Segment { return verbs.Segment{Bytes: s.mem.Bytes[:1], Key: s.key + 1<<placeBits} },
		"Outside": func(s *side) verbs.Segment { return verbs.Segment{Bytes: make([]byte, 1), Key: s.key} },
		"Empty":   func(s *side) verbs.Segment { return s.segment(0, 0) },
	} {
		t.Run(name, func(t *testing.T) {
			a, b := newSides(t, Profile{})
			near, far := join(a, b)
			a.receive(near, 0, 8)
			b.receive(far, 0, 8)
			a.send(near, verbs.Send{Segments: []verbs.Segment{bad(a)}})
			a.send(near, hello)
			assert.Equal(t, statuses{verbs.LocalProtectionError, verbs.Flushed, verbs.Flushed}, a.statuses())
			assert.Equal(t, statuses{verbs.Flushed}, b.statuses())
			assert.Equal(t, verbs.QPFailed, a.device.TakeEvents(nil)[0].Kind)
		})
	}
}

func TestASendTooLongFailsBothEnds(t *testing.T) {
	a, b := newSides(t, Profile{NoPostsAfterError: true})
	near, far := join(a, b)
	b.receive(far, 0, 4)
	a.send(near, hello)
	assert.Equal(t, statuses{verbs.LocalLengthError}, b.statuses())
	assert.Equal(t, statuses{verbs.RemoteInvalidRequest}, a.statuses())
	_, err := near.PostSends([]verbs.Send{hello})
	assert.ErrorContains(t, err, "error state")
}

func TestASendWaitsForAReceive(t *testing.T) {
	a, b := newSides(t, Profile{})
	near, far := join(a, b)
	a.send(near, hello)
	assert.Empty(t, b.poll())
	assert.Empty(t, a.poll())
	assert.Equal(t, 1, near.device.provider.Census().NotReady)
	b.receive(far, 0, 8)
	assert.Equal(t, statuses{verbs.Success}, b.statuses())
	assert.Equal(t, statuses{verbs.Success}, a.statuses())
}

func TestIWARPsRules(t *testing.T) {
	a, b := newSides(t, Profile{IWARP: true})
	near, _ := join(a, b)
	a.send(near, verbs.Send{Segments: []verbs.Segment{a.segment(0, 8)}, Signalled: true})
	b.poll()
	assert.Equal(t, statuses{verbs.ReceiverNotReady}, a.statuses())

	near, far := join(a, b)
	b.receive(far, 0, 8)
	a.send(near, hello)
	assert.Equal(t, statuses{verbs.Success}, a.statuses(), "before the peer has it")
	require.NoError(t, near.Fail())
	assert.Equal(t, statuses{verbs.RetriesExceeded}, b.statuses(), "and it never will")

	_, far = join(a, b)
	b.send(far, hello)
	assert.Equal(t, statuses{verbs.LocalOperationError}, b.statuses(), "the acceptor sent first")

	near, far = join(a, b)
	assert.Equal(t, statuses{verbs.LocalProtectionError}, b.read(far, a.expose(near, 0, 8).Remote, 8), "a target without RemoteWrite")
}

func TestTooManyRequestsOverrunTheCQ(t *testing.T) {
	a, b := newSides(t, Profile{MaxCQDepth: 2})
	near, _ := join(a, b)
	for range 3 {
		a.receive(near, 0, 8)
	}
	_, err := a.cq.Poll(make([]verbs.Completion, 1))
	assert.ErrorIs(t, err, errOverrun)
	assert.Equal(t, []verbs.Event{{Kind: verbs.QueueFailed, Queue: 7, Cause: errOverrun.Error()}}, a.device.TakeEvents(nil))
}

func TestREADGetsOnlyWhatIsExposed(t *testing.T) {
	a, b := newSides(t, Profile{})
	copy(a.mem.Bytes[100:], "0123456789")
	for name, c := range map[string]struct {
		shift, length int
		revoke        bool
		want          verbs.Status
	}{
		"Part":    {2, 8, false, verbs.Success},
		"Before":  {-1, 2, false, verbs.RemoteAccessError},
		"Beyond":  {2, 9, false, verbs.RemoteAccessError},
		"Revoked": {0, 1, true, verbs.RemoteAccessError},
	} {
		near, far := join(a, b)
		e := a.expose(near, 100, 10)
		if c.revoke {
			require.NoError(t, near.Revoke(e))
			a.expose(near, 100, 10) // In the same place, under another key.
		}
		from := verbs.Remote{Addr: e.Addr + uint64(c.shift), Key: e.Key}
		assert.Equal(t, statuses{c.want}, b.read(far, from, c.length), name)
	}
	assert.Equal(t, "23456789\x00", string(b.mem.Bytes[:9]))
}

func TestMemoryOfAFailedSenderIsNotDelivered(t *testing.T) {
	a, b := newSides(t, Profile{})
	near, far := join(a, b)
	b.receive(far, 0, 8)
	b.receive(far, 8, maxSpill)
	a.send(near, hello)
	a.send(near, verbs.Send{Segments: []verbs.Segment{a.segment(0, maxSpill)}})
	require.NoError(t, near.Fail())
	assert.Equal(t, statuses{verbs.Success, verbs.RetriesExceeded}, b.statuses())
}

func TestTheBellRingsOnceAndOnlyWhenArmed(t *testing.T) {
	a, b := newSides(t, Profile{})
	near, _ := join(a, b)
	a.send(near, hello)
	assert.False(t, b.rung())

	require.NoError(t, b.cq.Arm())
	b.cq.Disarm()
	a.send(near, hello)
	assert.False(t, b.rung())

	require.NoError(t, b.cq.Arm())
	a.send(near, hello)
	a.send(near, hello)
	assert.True(t, b.rung())
	b.cq.Acknowledge()
	assert.False(t, b.rung())
}

func TestQuietQueuePairsAreNotPolled(t *testing.T) {
	a, b := newSides(t, Profile{})
	var near, far *qp
	for range 3 * alwaysActive {
		near, far = join(a, b)
	}
	for range sweepEffort / alwaysActive {
		_, _ = b.cq.Poll(make([]verbs.Completion, 1))
	}
	assert.Empty(t, b.cq.(*cq).active)
	b.receive(far, 0, 8)
	a.send(near, hello)
	assert.True(t, b.rung())
	assert.Equal(t, statuses{verbs.Success}, b.statuses())
}

func TestAStrangerIsNotFound(t *testing.T) {
	a, b := newSides(t, Profile{})
	assert.ErrorContains(t, b.newQP(false).Connect(verbs.Route{}), "on another host")

	near, stranger, far := a.newQP(true), b.newQP(false), b.newQP(false)
	require.NoError(t, stranger.Connect(verbs.Route{Peer: near.Endpoint()}))
	require.NoError(t, far.Connect(verbs.Route{Peer: near.Endpoint()}))
	require.NoError(t, near.Connect(verbs.Route{Peer: far.Endpoint()}))
	b.poll()
	assert.True(t, stranger.failed)
	assert.False(t, far.failed)
}

func TestAPeersFilesAreChecked(t *testing.T) {
	a, _ := newSides(t, Profile{})
	unsealed, err := unix.MemfdCreate("test", unix.MFD_CLOEXEC)
	require.NoError(t, err)
	defer unix.Close(unsealed)
	_, err = a.device.(*device).mapFile(unsealed)
	assert.ErrorContains(t, err, "not sealed")

	_, err = pageAt(make([]byte, pageSize(testDepth)+1))
	assert.ErrorContains(t, err, "cannot have")
}

// FuzzPage has a peer write what it likes in its page. We may fail, but must stay
// within our buffers and its files.
func FuzzPage(f *testing.F) {
	f.Add(uint16(5), uint8(0), uint64(0), uint32(0), uint32(0), uint32(0))
	f.Add(uint16(maxInline+1), uint8(0), uint64(0), uint32(0), uint32(0), uint32(9))
	f.Add(uint16(0), uint8(255), uint64(0), uint32(1), uint32(0), uint32(1))
	f.Add(uint16(0), uint8(1), ^uint64(0), uint32(2), uint32(0), ^uint32(0))
	f.Add(uint16(0), uint8(1), uint64(8), ^uint32(0), uint32(0), uint32(0))
	f.Add(uint16(0), uint8(1), uint64(0), uint32(1), uint32(3), uint32(0))
	f.Fuzz(func(t *testing.T, inline uint16, references uint8, offset uint64, length, file, taken uint32) {
		const room = 2048
		a, b := newSides(t, Profile{})
		near, far := join(a, b)
		b.receive(far, 0, room)
		b.send(far, hello)
		key := makeKey(0, 0)
		_, err := far.PostReads([]verbs.Read{{Into: b.segment(0, room), From: verbs.Remote{Addr: offset, Key: key}}})
		require.NoError(t, err)

		ref, s := reference{offset, length, fileName(file)}, near.own.slot(0)
		s.shape, s.references()[0], near.own.exposures[0].reference = shape{inline: inline, references: references}, ref, ref
		near.own.exposures[0].key.Store(uint32(key))
		near.own.taken.Store(taken)
		s.number.Store(1)

		done := b.poll()
		require.NotEmpty(t, done)
		for _, c := range done {
			require.LessOrEqual(t, int(c.Length), room)
		}
		require.Equal(t, make([]byte, room), b.mem.Bytes[room:2*room])
	})
}
