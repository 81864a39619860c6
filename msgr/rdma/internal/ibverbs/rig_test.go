//go:build linux

package ibverbs_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv/softroce"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/ibverbs"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

const (
	queueID = verbs.QueueID(7)
	depth   = 256
)

// A rig is an open device with one completion queue and some registered memory.
// All that is made from it is closed when the test ends.
type rig struct {
	*testing.T
	provider verbs.Provider
	port     verbs.Port
	device   verbs.Device
	cq       verbs.CQ
	mem      []byte
	key      verbs.Key
}

func newRig(t *testing.T, selector verbs.Selector, config verbs.CQConfig) *rig {
	provider, err := ibverbs.Load()
	require.NoError(t, err)
	port, err := provider.Find(selector)
	require.NoError(t, err)
	return openRig(t, port, config)
}

func openRig(t *testing.T, port verbs.Port, config verbs.CQConfig) *rig {
	r := &rig{T: t, port: port, mem: mapped(t)}
	var err error
	r.provider, err = ibverbs.Load()
	require.NoError(t, err)
	r.device, err = r.provider.Open(r.port.Device)
	r.closeLater(r.device, err)

	access := verbs.LocalWrite
	if r.device.Limits().ExposedSinks {
		access = verbs.RemoteWrite
	}
	registration, err := r.device.Register(verbs.Memory{Bytes: r.mem}, access)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, r.device.Deregister(registration)) })
	r.key = registration.Key

	config.ID = queueID
	r.cq, err = r.device.CreateCQ(config)
	r.closeLater(r.cq, err)
	return r
}

// guestRig is a rig on a Soft-RoCE device.
func guestRig(t *testing.T, device softroce.Device) *rig {
	return newRig(t, verbs.Selector{Local: device.Addr}, verbs.CQConfig{Depth: 4 * depth})
}

func mapped(t *testing.T) []byte {
	mem, err := unix.Mmap(-1, 0, 1<<20, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, unix.Munmap(mem)) })
	return mem
}

func (r *rig) closeLater(object interface{ Close() error }, err error) {
	r.Helper()
	require.NoError(r, err)
	r.Cleanup(func() { assert.NoError(r, object.Close()) })
}

func (r *rig) newQP(config verbs.QPConfig) verbs.QP {
	config.Port, config.SendDepth, config.ReceiveDepth, config.Segments, config.Inline = r.port, depth, depth, 3, 128
	qp, err := r.cq.CreateQP(config)
	r.closeLater(qp, err)
	return qp
}

// pair returns two connected queue pairs. The second receives from srq, if set.
func (r *rig) pair(srq verbs.SRQ) (a, b verbs.QP) {
	a, b = r.newQP(verbs.QPConfig{}), r.newQP(verbs.QPConfig{SRQ: srq})
	require.NoError(r, a.Connect(verbs.Route{Peer: b.Endpoint(), MTU: r.port.MTU, Reads: 4}))
	require.NoError(r, b.Connect(verbs.Route{Peer: a.Endpoint(), MTU: r.port.MTU, Reads: 4}))
	return a, b
}

const slotSize = 1024

// slot returns the ith kilobyte of the registered memory.
func (r *rig) slot(i int) verbs.Segment {
	return verbs.Segment{Bytes: r.mem[i*slotSize:][:slotSize], Key: r.key}
}

// fill puts text in a slot, and returns just that part of it.
func (r *rig) fill(i int, text string) verbs.Segment {
	segment := r.slot(i)
	segment.Bytes = segment.Bytes[:copy(segment.Bytes, text)]
	return segment
}

// receive posts the first n slots, each with its number as its id.
func (r *rig) receive(to verbs.Receiver, n int) {
	receives := make([]verbs.Receive, n)
	for i := range receives {
		receives[i] = verbs.Receive{ID: verbs.RequestID(i), Into: r.slot(i)}
	}
	posted, err := to.PostReceives(receives)
	require.NoError(r, err)
	require.Equal(r, n, posted)
}

func (r *rig) send(qp verbs.QP, sends ...verbs.Send) {
	posted, err := qp.PostSends(sends)
	require.NoError(r, err)
	require.Len(r, sends, posted)
}

// read READs n bytes into an empty slot.
func (r *rig) read(qp verbs.QP, from verbs.Remote, n int) (string, verbs.Status) {
	into := r.slot(9)
	clear(into.Bytes)
	into.Bytes = into.Bytes[:n]
	_, err := qp.PostReads([]verbs.Read{{ID: 9, Into: into, From: from}})
	require.NoError(r, err)
	c := r.complete(1)[0]
	require.EqualValues(r, 9, c.ID)
	if c.Status == verbs.Success {
		assert.Equal(r, verbs.OpRead, c.Op)
	}
	return string(into.Bytes), c.Status
}

// complete sleeps on the queue's descriptor until n completions have come.
func (r *rig) complete(n int) []verbs.Completion {
	r.Helper()
	completions := make([]verbs.Completion, n)
	for got := 0; got < n; {
		require.NoError(r, r.cq.Arm())
		polled, err := r.cq.Poll(completions[got:])
		require.NoError(r, err)
		if got += polled; polled == 0 {
			awaitReadable(r.T, r.cq.FD())
			r.cq.Acknowledge()
		}
	}
	return completions
}

// awaitEvent returns the next event of the given kind.
func (r *rig) awaitEvent(kind verbs.EventKind) verbs.Event {
	r.Helper()
	for {
		awaitReadable(r.T, r.device.EventFD())
		for _, event := range r.device.TakeEvents(nil) {
			if event.Kind == kind {
				return event
			}
		}
	}
}

func awaitReadable(t *testing.T, fd int) {
	t.Helper()
	for deadline := time.Now().Add(testenv.Patience); time.Now().Before(deadline); {
		if n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 1000); n > 0 {
			return
		}
	}
	require.FailNow(t, "the descriptor never became readable")
}
