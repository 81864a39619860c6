//go:build linux

package shm

import (
	"bytes"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// passedTo takes the descriptors that are waiting on a queue pair's link.
func passedTo(t *testing.T, q *qp) (fds []int) {
	for {
		control := make([]byte, unix.CmsgSpace(2*4))
		_, n, _, _, err := unix.Recvmsg(q.link.fd, make([]byte, 4), control, unix.MSG_CMSG_CLOEXEC)
		if err != nil {
			return fds
		}
		messages, err := unix.ParseSocketControlMessage(control[:n])
		require.NoError(t, err)
		for _, message := range messages {
			rights, err := unix.ParseUnixRights(&message)
			require.NoError(t, err)
			for _, fd := range rights {
				t.Cleanup(func() { _ = unix.Close(fd) })
			}
			fds = append(fds, rights...)
		}
	}
}

func (s *side) longSend(at, n int) verbs.Send {
	return verbs.Send{Segments: []verbs.Segment{s.segment(at, n)}, Signalled: true}
}

func TestNoFileThatIsPassedCanBeWritten(t *testing.T) {
	a, b := newSides(t, Profile{})
	near, far := a.newQP(true), b.newQP(false)
	require.NoError(t, far.Connect(verbs.Route{Peer: near.Endpoint()}))
	require.NoError(t, near.Connect(verbs.Route{Peer: far.Endpoint()}))
	a.send(near, a.longSend(0, maxSpill))

	passed := passedTo(t, far)
	require.Len(t, passed, 3, "the page, the bell and the memory")
	for _, given := range []int{passed[0], passed[2]} {
		reopened, err := unix.Open("/proc/self/fd/"+strconv.Itoa(given), unix.O_RDWR|unix.O_CLOEXEC, 0)
		require.NoError(t, err)
		for _, fd := range []int{given, reopened} {
			_, err = unix.Pwrite(fd, []byte("x"), 0)
			assert.ErrorIs(t, err, unix.EPERM)
			assert.ErrorIs(t, unix.Fallocate(fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, 4096), unix.EPERM)
			assert.ErrorIs(t, unix.Ftruncate(fd, 0), unix.EPERM)
			_, err = unix.Mmap(fd, 0, 4096, unix.PROT_WRITE, unix.MAP_SHARED)
			assert.ErrorIs(t, err, unix.EPERM)
			mem, err := unix.Mmap(fd, 0, 4096, unix.PROT_READ, unix.MAP_SHARED)
			require.NoError(t, err)
			assert.ErrorIs(t, unix.Mprotect(mem, unix.PROT_WRITE), unix.EACCES)
			require.NoError(t, unix.Munmap(mem))
		}
		require.NoError(t, unix.Close(reopened))
	}
}

// confinedSides returns a side that is confined, and one that is not.
func confinedSides(t *testing.T) (confined, open *side) {
	testenv.NoLeaks(t)
	return newSide(t, &Provider{Confined: true}), newSide(t, &Provider{})
}

func TestIfEitherEndIsConfinedThePeerSeesOnlyWhatIsSent(t *testing.T) {
	const size = 3 * maxSpill
	confined, open := confinedSides(t)
	for _, sides := range [][2]*side{{confined, open}, {open, confined}} {
		a, b := sides[0], sides[1]
		near, far := join(a, b)
		copy(a.mem.Bytes, bytes.Repeat([]byte("secret"), testMemory/6))
		sent := bytes.Repeat([]byte("x"), size)
		copy(a.mem.Bytes[size:], sent)

		b.receive(far, 0, size)
		a.send(near, a.longSend(size, size))
		assert.Empty(t, passedTo(t, far))
		require.Equal(t, statuses{verbs.Success}, b.statuses())
		assert.Equal(t, sent, b.mem.Bytes[:size])
		assert.False(t, bytes.Contains(far.link.page.mem, []byte("secret")))
		_, err := near.Expose(a.mem)
		assert.ErrorIs(t, err, verbs.ErrUnsupported)
	}
}

func TestAConfinedEndMapsNoFileOfThePeers(t *testing.T) {
	confined, open := confinedSides(t)
	near, far := join(open, confined)
	require.NoError(t, near.link.tell(1, unix.UnixRights(open.mem.FD)))
	confined.poll()
	assert.True(t, far.failed)
	assert.Empty(t, far.link.received)
}

func TestSendsThatWaitForTheStageArriveInOrder(t *testing.T) {
	const room = testMemory / testDepth
	a, b := confinedSides(t)
	near, far := join(a, b)
	r := testenv.Rand(t)
	for i := range a.mem.Bytes {
		a.mem.Bytes[i] = byte(r.Uint32())
	}
	waits := 0
	for range 100 {
		var want [testDepth][]byte
		for i := range want {
			send := a.longSend(r.IntN(testMemory/2), 1+r.IntN(room))
			if want[i] = send.Segments[0].Bytes; r.IntN(4) == 0 {
				want[i] = want[i][:min(len(want[i]), 64)]
				send = verbs.Send{Inline: want[i]}
			}
			send.Signalled = i == testDepth-1
			b.receive(far, i*room, room)
			a.send(near, send)
		}
		waits += int(near.delayed.count)
		var arrived, done []verbs.Completion
		for range testDepth {
			arrived, done = append(arrived, b.poll()...), append(done, a.poll()...)
		}
		require.Len(t, arrived, testDepth)
		require.Len(t, done, 1)
		for i, c := range arrived {
			require.True(t, bytes.Equal(want[i], b.mem.Bytes[c.ID:][:c.Length]))
		}
	}
	assert.Positive(t, waits)
}

func TestAPeerForgetsAFileThatIsNoLongerRegistered(t *testing.T) {
	a, b := newSides(t, Profile{})
	near, far := join(a, b)
	for range 3 {
		fd, mem, err := createFile(maxSpill)
		require.NoError(t, err)
		registration, err := a.device.Register(verbs.Memory{Bytes: mem, InFile: true, FD: fd}, 0)
		require.NoError(t, err)
		b.receive(far, 0, maxSpill)
		a.send(near, verbs.Send{Segments: []verbs.Segment{{Bytes: mem, Key: registration.Key}}, Signalled: true})
		require.Equal(t, statuses{verbs.Success}, b.statuses())
		require.Equal(t, statuses{verbs.Success}, a.statuses())
		require.Len(t, far.link.received, 1)

		require.NoError(t, a.device.Deregister(registration))
		b.poll()
		require.Empty(t, far.link.received)
		require.Zero(t, near.link.shared.count)
		require.NoError(t, unix.Munmap(mem))
		require.NoError(t, unix.Close(fd))
	}
}
