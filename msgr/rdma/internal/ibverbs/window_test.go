//go:build linux

package ibverbs_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// A windowRig has two connected queue pairs, and a window on the owner's memory.
type windowRig struct {
	*rig
	reader, owner verbs.QP
	window        verbs.Window
	source        []byte
	registration  verbs.Registration
}

func newWindowRig(r *rig) *windowRig {
	w := &windowRig{rig: r, source: mapped(r.T)}
	copy(w.source[5000:], "before|exposed|after")
	var err error
	w.registration, err = r.device.Register(verbs.Memory{Bytes: w.source}, verbs.BindWindows|verbs.RelaxedOrdering)
	require.NoError(r, err)
	r.Cleanup(func() { assert.NoError(r, r.device.Deregister(w.registration)) })
	w.reader, w.owner = r.pair(nil)
	w.window, err = w.owner.NewWindow()
	r.closeLater(w.window, err)
	return w
}

// bind exposes the word "exposed", and waits for a send to follow, as a peer would.
func (w *windowRig) bind() verbs.Remote {
	remote, err := w.window.Bind(1, w.source[5007:5014], w.registration)
	require.NoError(w, err)
	w.receive(w.reader, 1)
	w.send(w.owner, verbs.Send{Inline: []byte("key")})
	require.Equal(w, verbs.OpReceive, w.complete(1)[0].Op)
	return remote
}

func (w *windowRig) invalidate() {
	require.NoError(w, w.window.Invalidate(2))
	c := w.complete(1)[0]
	require.Equal(w, verbs.Completion{ID: 2, QP: w.owner.Endpoint().QP, Op: verbs.OpWindow, DeviceTime: c.DeviceTime}, c)
}

// testWindows is for any device that has them. It leaves out the named cases.
func testWindows(t *testing.T, newRig func(*testing.T) *rig, unmet ...string) {
	t.Run("are bound again and again with no registration", func(t *testing.T) {
		w := newWindowRig(newRig(t))
		require.True(t, w.device.Limits().Windows)
		counter := w.provider
		require.EqualValues(t, 2, counter.RegistrationsMade())
		for range 260 { // The key's byte wraps round.
			text, status := w.read(w.reader, w.bind(), 7)
			require.Equal(t, verbs.Success, status)
			require.Equal(t, "exposed", text)
			w.invalidate()
		}
		assert.EqualValues(t, 2, counter.RegistrationsMade())
	})

	for name, read := range map[string]func(*windowRig, verbs.Remote) (string, verbs.Status){
		"once the key is withdrawn": func(w *windowRig, remote verbs.Remote) (string, verbs.Status) {
			w.invalidate()
			return w.read(w.reader, remote, 7)
		},
		"with the last binding's key": func(w *windowRig, remote verbs.Remote) (string, verbs.Status) {
			w.invalidate()
			w.bind()
			return w.read(w.reader, remote, 7)
		},
		"before the part": func(w *windowRig, remote verbs.Remote) (string, verbs.Status) {
			remote.Addr--
			return w.read(w.reader, remote, 7)
		},
		"after the part": func(w *windowRig, remote verbs.Remote) (string, verbs.Status) {
			return w.read(w.reader, remote, 8)
		},
		"with the region's key": func(w *windowRig, remote verbs.Remote) (string, verbs.Status) {
			remote.Key = w.registration.Key
			return w.read(w.reader, remote, 7)
		},
		"by another queue pair": func(w *windowRig, remote verbs.Remote) (string, verbs.Status) {
			stranger, _ := w.pair(nil)
			return w.read(stranger, remote, 7)
		},
	} {
		if slices.Contains(unmet, name) {
			continue
		}
		t.Run("cannot be read "+name, func(t *testing.T) {
			w := newWindowRig(newRig(t))
			remote := w.bind()
			_, status := w.read(w.reader, remote, 7)
			require.Equal(t, verbs.Success, status)
			text, status := read(w, remote)
			assert.Equal(t, verbs.RemoteAccessError, status)
			assert.NotContains(t, text, "pose")
		})
	}
}
