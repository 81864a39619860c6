//go:build linux

package shm

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/fifo"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

type qp struct {
	cq       *cq
	device   *device
	profile  *Profile
	config   verbs.QPConfig
	endpoint verbs.Endpoint
	receives *receiveQueue

	link      link
	pageFD    int // until the peer has it
	pageMem   []byte
	own, peer page // the peer's is zero until it arrives
	connected bool
	hungUp    bool

	active, used bool // see cq.sweep
	armed        bool
	armings      uint32
	lastRung     uint32 // the peer's arming that we have answered

	posted       uint32                 // sends, ever
	sends        fifo.Queue[unfinished] // the last of those, not yet retired
	signalled    int                    // among them
	spill, stage ring
	delayed      delayed
	early        earlySend
	reads        fifo.Queue[verbs.Read]
	maxReads     int

	windows, binds int // that exist, and that are bound
	windowRequests fifo.Queue[windowRequest]

	taken      uint32    // the peer's sends, ever
	untold     bool      // taken is ahead of our page
	owesBell   bool      // one of the untold was signalled
	notReady   bool      // the peer's next send has found no receive
	exposed    []exposed // by place
	lastExpose uint32

	failed bool
	// The first request of kind blamed to be flushed gets the verdict instead.
	blamed  verbs.Op
	verdict verbs.Status

	fence atomic.Uint32
}

type unfinished struct {
	id              verbs.RequestID
	signalled       bool
	inline          bool
	spilled, staged int
}

func (c *cq) CreateQP(config verbs.QPConfig) (verbs.QP, error) {
	d := c.device
	if config.SendDepth < 1 || max(config.SendDepth, config.ReceiveDepth) > d.Limits().MaxDepth || config.Segments > d.Limits().MaxSegments {
		return nil, fmt.Errorf("a queue pair beyond the device's limits: %w", unix.EINVAL)
	}
	q := &qp{cq: c, device: d, profile: &d.provider.Profile, config: config, link: closedLink, spill: ring{size: spillSize}, stage: ring{size: stageSize}}
	q.receives, _ = config.SRQ.(*receiveQueue)
	if q.receives == nil {
		q.receives = &receiveQueue{cq: c, depth: config.ReceiveDepth}
	}
	q.endpoint.QP = verbs.QPNumber(d.lastQP.Add(1) & (1<<24 - 1))
	_, _ = rand.Read(q.endpoint.GID[:]) // It never fails.

	slots := config.SendDepth
	if q.profile.IWARP {
		slots = maxDepth // They also hold the sends that have completed early.
	}
	err := d.provider.pin(q.profile.RingBytes)
	if err != nil {
		return nil, err
	}
	if q.pageFD, q.pageMem, err = createFile(pageSize(slots)); err != nil {
		return nil, errors.Join(err, d.provider.pin(-q.profile.RingBytes))
	}
	d.provider.queuePairs.Add(1)
	if q.own, err = pageAt(q.pageMem); err == nil {
		q.own.confined.Store(d.provider.Confined || d.cannotMap.Load())
		err = q.link.open(q.endpoint.GID, config.Dialler)
	}
	if err != nil {
		return nil, errors.Join(err, q.Close())
	}
	return q, nil
}

func (q *qp) Endpoint() verbs.Endpoint { return q.endpoint }

func (q *qp) MaxInline() int {
	if q.profile.NoInline {
		return 0
	}
	return min(q.config.Inline, cmp.Or(q.profile.MaxInline, maxInline), maxInline)
}

func (q *qp) Connect(route verbs.Route) error {
	if q.connected || q.failed || route.Reads > q.device.Limits().MaxReads {
		return unix.EINVAL
	}
	join := q.link.connect
	if q.config.Dialler {
		join = q.link.accept
	}
	if err := join(route.Peer.GID); err != nil {
		return err
	}
	// Where the kernel has no such seal, a peer that writes the page harms only its own stream.
	forbidWrites(q.pageFD)
	if err := q.link.tell(pageFile, unix.UnixRights(q.pageFD, int(q.link.bell))); err != nil {
		return fmt.Errorf("pass a memory file: %w", err)
	}
	if err := q.cq.watch(q); err != nil {
		return err
	}
	_ = unix.Close(q.pageFD)
	// The peer's page, which may be waiting already, makes the queue pair active.
	q.pageFD, q.connected, q.maxReads = noFD, true, route.Reads
	return nil
}

// rung has a queue pair polled again.
func (q *qp) rung() {
	q.disarm() // The peer has spent its ring.
	q.cq.activate(q)
}

// listen takes one packet from the link, and reports whether there was one.
func (q *qp) listen() bool {
	q.rung()
	heard, err := q.link.listen(q.device, &q.cq.ear)
	if err == nil && q.peer.status == nil && q.link.page != nil {
		q.peer, err = pageAt(q.link.page.mem)
	}
	switch {
	case errors.Is(err, errHungUp):
		q.hungUp = true
		q.cq.unwatch(q)
	case errors.Is(err, errCannotMap):
		q.device.cannotMap.Store(true)
		q.fail(verbs.OpReceive, verbs.CannotMapPeer, err.Error())
	case err != nil:
		q.fail(verbs.OpReceive, verbs.LocalOperationError, err.Error())
	}
	return heard && err == nil
}

func (q *qp) arm() {
	if !q.armed {
		q.armed, q.armings = true, max(q.armings+1, 1)
		q.own.armed.Store(q.armings)
	}
}

func (q *qp) disarm() {
	if q.armed {
		q.armed = false
		q.own.armed.Store(0)
	}
}

// wakePeer rings the bell if the peer has asked for it. The peer arms and then
// looks at our page; we write our page and then look here; so one sees the other.
func (q *qp) wakePeer() {
	if q.peer.status == nil {
		q.link.ring()
	} else if arming := q.peer.armed.Load(); arming != 0 && arming != q.lastRung {
		q.lastRung = arming
		q.link.ring()
	}
}

// progress does the work that a card would have done, and reports it in dst,
// which is not empty.
func (q *qp) progress(dst []verbs.Completion) int {
	n := 0
	if !q.failed && q.peer.status != nil && !q.profile.Deaf {
		if q.untold {
			q.tellTaken()
		}
		n = q.receive(dst)
		if q.delayed.count > 0 && !q.failed {
			q.fillDelayed()
		}
		if q.signalled > 0 && !q.failed {
			n += q.retireSends(dst[n:])
		}
		if q.reads.Len() > 0 && n < len(dst) && !q.failed {
			n += q.read(dst[n:])
		}
		if q.windowRequests.Len() > 0 && !q.failed {
			n += q.invalidate(dst[n:])
		}
	}
	if n > 0 {
		q.used = true
	} else if q.hungUp {
		status := q.peerFailure()
		q.fail(verbs.OpSend, status, status.String())
	}
	if q.failed && !q.device.removed.Load() {
		n += q.flush(dst[n:])
	}
	return n
}

// hasWork reports whether progress must be called even if no bell comes.
func (q *qp) hasWork() bool {
	return q.failed || q.hungUp || q.untold || q.signalled > 0 || q.delayed.count > 0 || q.reads.Len() > 0 || q.windowRequests.Len() > 0 ||
		q.peer.status != nil && q.peer.slot(q.taken).number.Load() == q.taken+1
}

func (q *qp) peerFailure() verbs.Status {
	if q.peer.status == nil {
		return verbs.RetriesExceeded
	}
	return cmp.Or(q.peer.failed(), verbs.RetriesExceeded)
}

func (q *qp) Fail() error {
	q.fail(verbs.OpOther, verbs.Flushed, "")
	if q.device.removed.Load() {
		return unix.EIO
	}
	return nil
}

// fail enters the error state. A cause says that the caller did not ask for it.
func (q *qp) fail(blamed verbs.Op, verdict verbs.Status, cause string) {
	if q.failed {
		return
	}
	q.failed, q.blamed, q.verdict = true, blamed, verdict
	q.hangUp()
	q.cq.activate(q)
	if q.device.removed.Load() {
		return
	}
	if cause != "" {
		q.device.raise(verbs.Event{Kind: verbs.QPFailed, QP: q.endpoint.QP, Cause: cause})
	}
	if q.config.SRQ != nil && !q.profile.NoDrainEvent && !q.profile.HidesDrainEvent {
		q.device.raise(verbs.Event{Kind: verbs.QPDrained, QP: q.endpoint.QP})
	}
}

// hangUp tells the peer what has become of its sends, and that what ours refer
// to may change.
func (q *qp) hangUp() {
	forPeer := verbs.RetriesExceeded
	switch {
	case q.blamed == verbs.OpReceive && q.verdict == verbs.LocalLengthError:
		forPeer = verbs.RemoteInvalidRequest
	case q.verdict == verbs.CannotMapPeer:
		forPeer = verbs.PeerCannotMap
	case q.blamed == verbs.OpReceive:
		forPeer = verbs.RemoteOperationError
	case q.notReady && q.profile.IWARP:
		forPeer = verbs.ReceiverNotReady
	}
	q.own.taken.Store(q.taken)
	q.own.failure.Store(uint32(forPeer))
	q.cq.unwatch(q)
	_ = unix.Shutdown(q.link.fd, unix.SHUT_RDWR)
}

func (q *qp) flush(dst []verbs.Completion) int {
	for n := range dst {
		done := verbs.Completion{QP: q.endpoint.QP, Status: verbs.Flushed}
		var op verbs.Op // It is not reported: a card leaves it undefined.
		switch {
		case q.sends.Len() > 0:
			op, done.ID = verbs.OpSend, q.retire()
		case q.reads.Len() > 0:
			op, done.ID = verbs.OpRead, q.takeRead()
		case q.windowRequests.Len() > 0:
			op, done.ID = verbs.OpWindow, q.takeWindowRequest()
		case q.receives.posted.Len() > 0 && (q.config.SRQ == nil || q.blamed == verbs.OpReceive):
			op, done.ID = verbs.OpReceive, q.receives.take()
		default:
			q.blamed = verbs.OpOther
			return n
		}
		if op == q.blamed {
			done.Status, q.blamed = q.verdict, verbs.OpOther
		}
		dst[n] = done
	}
	return len(dst)
}

// checkPost says whether the queue pair takes posts.
func (q *qp) checkPost() error {
	if q.failed && q.profile.NoPostsAfterError {
		return fmt.Errorf("the queue pair is in the error state: %w", unix.EINVAL)
	}
	return nil
}

func (q *qp) PostReceives(receives []verbs.Receive) (int, error) {
	if q.config.SRQ != nil {
		return 0, fmt.Errorf("the queue pair has a shared receive queue: %w", unix.EINVAL)
	}
	if err := q.checkPost(); err != nil {
		return 0, err
	}
	return q.receives.PostReceives(receives)
}

func (q *qp) Close() (err error) {
	if !q.failed && q.own.status != nil {
		q.hangUp()
	}
	c := q.cq
	c.active = slices.DeleteFunc(c.active, func(other *qp) bool { return other == q })
	c.outstanding -= q.sends.Len() + q.reads.Len() + q.windowRequests.Len()
	if q.config.SRQ == nil {
		err = q.receives.Close()
	}
	if q.windows > 0 || slices.ContainsFunc(q.exposed, func(e exposed) bool { return e.length > 0 }) {
		err = fmt.Errorf("memory is still exposed, or a window is left: %w", unix.EBUSY)
	}
	q.link.close(q.device)
	if q.pageFD != noFD {
		_ = unix.Close(q.pageFD)
	}
	q.own, q.peer = page{}, page{}
	q.device.provider.queuePairs.Add(-1)
	return errors.Join(err, q.device.provider.pin(-q.profile.RingBytes), unix.Munmap(q.pageMem))
}
