//go:build linux

package ibverbs_test

import (
	"fmt"
	"net/netip"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv/softroce"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/ibverbs"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

func TestGuestFind(t *testing.T) {
	first, second := softroce.Devices(t)
	testenv.NoLeaks(t)
	r := guestRig(t, first)
	assert.Equal(t, verbs.Port{Device: first.Name, Number: 1, GIDIndex: 1, GID: first.Addr.As16(), MTU: 4096}, r.port)

	port, err := r.provider.Find(verbs.Selector{Local: second.Addr})
	require.NoError(t, err)
	assert.Equal(t, second.Name, port.Device)

	_, err = r.provider.Find(verbs.Selector{Local: netip.MustParseAddr("127.0.0.1")})
	assert.ErrorIs(t, err, verbs.ErrNoDevice)
	assert.ErrorContains(t, err, "rxe0 port 1 does not have the address 127.0.0.1")
	_, err = r.provider.Open("mlx5_9")
	assert.ErrorIs(t, err, verbs.ErrNoDevice)

	devices, err := ibverbs.Survey()
	require.NoError(t, err)
	require.Len(t, devices, 2)
	assert.Equal(t, r.device.Limits(), devices[0].Limits)
	_, timed := r.device.Clock()
	assert.False(t, timed)
}

func TestGuestSends(t *testing.T) {
	device, _ := softroce.Devices(t)
	before := device.Resources(t)
	t.Cleanup(func() { assert.Equal(t, before, device.Resources(t)) })
	r := guestRig(t, device)
	a, b := r.pair(nil)
	require.Equal(t, 128, a.MaxInline())

	// There are more than go to the library in one call, of every shape.
	const count = 150
	r.receive(b, count)
	var sends []verbs.Send
	var want []string
	for i := range count {
		send, text := verbs.Send{ID: verbs.RequestID(1000 + i), Signalled: i == count-1}, fmt.Sprint("message ", i)
		switch i % 3 {
		case 0:
			send.Inline = []byte(text)
		case 1:
			send.Segments = []verbs.Segment{r.fill(200+2*i, text[:3]), r.fill(201+2*i, text[3:])}
		default:
			text = ""
		}
		sends, want = append(sends, send), append(want, text)
	}
	r.send(a, sends...)

	var got []string
	for _, c := range r.complete(count + 1) {
		if c.Op == verbs.OpSend {
			assert.Equal(t, verbs.Completion{ID: 1000 + count - 1, QP: a.Endpoint().QP, Op: verbs.OpSend}, c)
			continue
		}
		require.Equal(t, verbs.Completion{ID: verbs.RequestID(len(got)), QP: b.Endpoint().QP, Op: verbs.OpReceive, Length: c.Length}, c)
		got = append(got, string(r.slot(int(c.ID)).Bytes[:c.Length]))
	}
	assert.Equal(t, want, got)
}

func TestGuestPostingStopsAtAFullQueue(t *testing.T) {
	device, _ := softroce.Devices(t)
	r := guestRig(t, device)
	posted, err := r.newQP(verbs.QPConfig{}).PostReceives(slices.Repeat([]verbs.Receive{{Into: r.slot(0)}}, 4*depth))
	assert.ErrorIs(t, err, syscall.ENOMEM)
	assert.GreaterOrEqual(t, posted, depth)
	assert.Less(t, posted, 4*depth)
}

func TestGuestDataPathAllocatesNothing(t *testing.T) {
	device, _ := softroce.Devices(t)
	r := guestRig(t, device)
	a, b := r.pair(nil)
	receives := []verbs.Receive{{Into: r.slot(0)}, {Into: r.slot(1)}}
	sends := []verbs.Send{{Inline: []byte("x")}, {Segments: []verbs.Segment{r.slot(2)}, Signalled: true}}
	completions := make([]verbs.Completion, 3)
	assert.Zero(t, testing.AllocsPerRun(50, func() {
		_, receiveErr := b.PostReceives(receives)
		_, sendErr := a.PostSends(sends)
		if receiveErr != nil || sendErr != nil || r.cq.Arm() != nil {
			t.Fatal(receiveErr, sendErr)
		}
		for got := 0; got < len(completions); {
			polled, _ := r.cq.Poll(completions)
			got += polled
		}
		r.cq.Acknowledge()
	}))
}

func TestGuestReadsReachOnlyWhatIsExposed(t *testing.T) {
	device, _ := softroce.Devices(t)
	source := mapped(t)
	copy(source[5000:], "before|exposed|after")

	for name, test := range map[string]struct {
		offset, length int
		revoked        bool
		want           verbs.Status
	}{
		"inside":  {0, 7, false, verbs.Success},
		"before":  {-1, 7, false, verbs.RemoteAccessError},
		"after":   {0, 8, false, verbs.RemoteAccessError},
		"revoked": {0, 7, true, verbs.RemoteAccessError},
	} {
		t.Run(name, func(t *testing.T) {
			r := guestRig(t, device)
			reader, owner := r.pair(nil)
			exposure, err := owner.Expose(verbs.Memory{Bytes: source[5007:5014]})
			require.NoError(t, err)
			if test.revoked {
				require.NoError(t, owner.Revoke(exposure))
			} else {
				defer func() { assert.NoError(t, owner.Revoke(exposure)) }()
			}

			from := exposure.Remote
			from.Addr += uint64(test.offset)
			text, status := r.read(reader, from, test.length)
			require.Equal(t, test.want, status)
			assert.Equal(t, status == verbs.Success, text == "exposed")
		})
	}
}

func TestGuestFailFlushes(t *testing.T) {
	device, _ := softroce.Devices(t)
	r := guestRig(t, device)
	_, b := r.pair(nil)
	r.receive(b, 3)
	require.NoError(t, b.Fail())
	for i, c := range r.complete(3) {
		assert.Equal(t, verbs.Completion{ID: verbs.RequestID(i), QP: b.Endpoint().QP, Status: verbs.Flushed}, c)
	}
}

func TestGuestSharedReceives(t *testing.T) {
	device, _ := softroce.Devices(t)
	r := guestRig(t, device)
	srq, err := r.cq.CreateSRQ(16)
	r.closeLater(srq, err)
	r.receive(srq, 4)

	for i := range 2 {
		a, b := r.pair(srq)
		r.send(a, verbs.Send{Inline: []byte("hello")})
		assert.Equal(t, verbs.Completion{ID: verbs.RequestID(i), QP: b.Endpoint().QP, Op: verbs.OpReceive, Length: 5}, r.complete(1)[0])
		require.NoError(t, b.Fail())
		assert.Equal(t, b.Endpoint().QP, r.awaitEvent(verbs.QPDrained).QP)
	}
}

// The stack's tests rely on this counter to show that nothing was retried.
func TestGuestSendWaitsForAReceive(t *testing.T) {
	device, _ := softroce.Devices(t)
	r := guestRig(t, device)
	a, b := r.pair(nil)
	before := device.NotReady(t)
	r.send(a, verbs.Send{Inline: []byte("early")})
	for deadline := time.Now().Add(testenv.Patience); device.NotReady(t) < before+20; {
		require.True(t, time.Now().Before(deadline), "the device counts no retries")
	}
	r.receive(b, 1)
	assert.Equal(t, verbs.Success, r.complete(1)[0].Status)
}

func TestGuestOverrun(t *testing.T) {
	device, _ := softroce.Devices(t)
	r := newRig(t, verbs.Selector{Local: device.Addr}, verbs.CQConfig{Depth: 4})
	a, b := r.pair(nil)
	r.receive(b, 32)
	r.send(a, make([]verbs.Send, 32)...)
	assert.Equal(t, queueID, r.awaitEvent(verbs.QueueFailed).Queue)
}

func TestGuestPortDown(t *testing.T) {
	_, device := softroce.Devices(t)
	r := guestRig(t, device)
	device.Down(t)
	assert.EqualValues(t, 1, r.awaitEvent(verbs.PortDown).Port)
}

func TestGuestRemoval(t *testing.T) {
	_, device := softroce.Devices(t)
	removed := make(chan func())
	t.Run("is reported", func(inner *testing.T) {
		r := newCMRig(inner, device)
		r.pair(nil)
		go func() { removed <- device.Remove(t) }()
		r.awaitEvent(verbs.DeviceFailed)
		assert.ErrorIs(inner, r.expect(verbs.CMFailed).Err, verbs.ErrNoDevice)
		_, err := r.provider.Find(verbs.Selector{Local: device.Addr})
		assert.ErrorIs(inner, err, verbs.ErrNoDevice)
	})
	// The removal ends only when nothing of ours is left on the device.
	testenv.Receive(t, removed)()
	t.Run("and it can come back", func(t *testing.T) {
		r := newCMRig(t, device)
		r.request("")
		r.expect(verbs.CMRequest)
	})
}

func TestGuestWindows(t *testing.T) {
	device, _ := softroce.Devices(t)
	// Soft-RoCE checks a READ against the bounds of the region, not of the window.
	testWindows(t, func(t *testing.T) *rig { return guestRig(t, device) }, "before the part", "after the part")
}
