//go:build linux

package shm

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// bindable registers the side's memory again, for windows.
func (s *side) bindable() verbs.Registration {
	r, err := s.device.Register(s.mem, verbs.BindWindows)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { assert.NoError(s.t, s.device.Deregister(r)) })
	return r
}

func (s *side) newWindow(q *qp) verbs.Window {
	w, err := q.NewWindow()
	require.NoError(s.t, err)
	s.t.Cleanup(func() { assert.NoError(s.t, w.Close()) })
	return w
}

func (s *side) bind(w verbs.Window, in verbs.Registration) verbs.Remote {
	remote, err := w.Bind(1, s.mem.Bytes[100:110], in)
	require.NoError(s.t, err)
	return remote
}

func TestAWindowReadsUntilItsInvalidationCompletes(t *testing.T) {
	a, b := newSides(t, Profile{})
	copy(a.mem.Bytes[100:], "0123456789")
	region := a.bindable()
	near, far := join(a, b)
	w := a.newWindow(near)
	made := near.device.provider.RegistrationsMade()

	first := a.bind(w, region)
	assert.Empty(t, a.poll(), "a bind is not signalled")
	assert.ErrorIs(t, a.device.Deregister(region), unix.EBUSY)
	require.NoError(t, w.Invalidate(2))
	assert.Equal(t, statuses{verbs.Success}, b.read(far, first, 10))
	assert.Equal(t, "0123456789", string(b.mem.Bytes[:10]))
	assert.Equal(t, []verbs.Completion{{ID: 2, QP: near.endpoint.QP, Op: verbs.OpWindow}}, a.poll())

	second := a.bind(w, region)
	assert.Equal(t, statuses{verbs.Success}, b.read(far, second, 10))
	assert.Equal(t, statuses{verbs.RemoteAccessError}, b.read(far, first, 10), "the old key")
	assert.Equal(t, made, near.device.provider.RegistrationsMade())
}

func TestAWindowIsForOneQueuePairAndOneRange(t *testing.T) {
	a, b := newSides(t, Profile{})
	region := a.bindable()
	near, far := join(a, b)
	_, other := join(a, b)
	remote := a.bind(a.newWindow(near), region)
	assert.Equal(t, statuses{verbs.RemoteAccessError}, b.read(other, remote, 10))
	assert.Equal(t, statuses{verbs.RemoteAccessError}, b.read(far, remote, 11))
}

func TestAMisusedWindowFailsItsQueuePair(t *testing.T) {
	a, b := newSides(t, Profile{})
	region := a.bindable()
	for name, misuse := range map[string]func(verbs.Window){
		"BoundTwice":      func(w verbs.Window) { a.bind(w, region); a.bind(w, region) },
		"NotBindable":     func(w verbs.Window) { a.bind(w, verbs.Registration{Key: a.key}) },
		"InvalidatedFree": func(w verbs.Window) { require.NoError(t, w.Invalidate(2)) },
	} {
		near, _ := join(a, b)
		misuse(a.newWindow(near))
		assert.Equal(t, statuses{verbs.WindowBindError}, a.statuses(), name)
	}
}

func TestWindowsTakePlacesInTheSendQueue(t *testing.T) {
	a, b := newSides(t, Profile{})
	region := a.bindable()
	near, _ := join(a, b)
	for range testDepth / 2 {
		w := a.newWindow(near)
		a.bind(w, region)
		require.NoError(t, w.Invalidate(2))
	}
	_, err := near.PostSends([]verbs.Send{hello})
	assert.ErrorIs(t, err, unix.ENOMEM)
	a.poll()
	a.send(near, hello)
}
