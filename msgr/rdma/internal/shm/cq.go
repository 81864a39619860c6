//go:build linux

package shm

import (
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/fifo"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// Polling a queue pair reads a cache line, and arming it writes one. So when
// more than alwaysActive are being polled, those that have been quiet for a
// while are left armed, and their next message rings the bell.
const (
	alwaysActive = 8
	sweepEffort  = 1 << 16 // queue pairs polled between two sweeps
	armEffort    = 64      // the polls that one arming counts as
)

var errOverrun = errors.New("more requests are posted than the completion queue holds")

// A cq holds no completions. Poll makes them, from what the peers have done.
type cq struct {
	device *device
	config verbs.CQConfig
	epoll  int // watches the links and their bells
	byFD   map[int32]*qp

	active []*qp
	next   int // where in active the next poll starts
	effort int

	outstanding int // requests that could yet complete
	overrun     bool

	ear    ear
	events [64]unix.EpollEvent
}

func (d *device) CreateCQ(config verbs.CQConfig) (verbs.CQ, error) {
	if config.Depth < 1 || config.Depth > d.Limits().MaxCQDepth {
		return nil, fmt.Errorf("a completion queue of depth %d: %w", config.Depth, unix.EINVAL)
	}
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("create an epoll descriptor: %w", err)
	}
	return &cq{device: d, config: config, epoll: epoll, byFD: map[int32]*qp{}}, nil
}

func (c *cq) Poll(dst []verbs.Completion) (int, error) {
	if c.overrun {
		return 0, errOverrun
	}
	if len(c.active) > alwaysActive {
		if c.effort += len(c.active); c.effort > sweepEffort {
			c.sweep()
		}
	}
	n := 0
	for range c.active {
		if n == len(dst) {
			break
		}
		if c.next >= len(c.active) {
			c.next = 0
		}
		n += c.active[c.next].progress(dst[n:])
		c.next++
	}
	return n, nil
}

func (c *cq) sweep() {
	c.effort = 0
	c.active = slices.DeleteFunc(c.active, func(q *qp) bool {
		if !q.used {
			q.arm()
			q.active = q.hasWork()
		}
		q.used = false
		return !q.active
	})
}

func (c *cq) activate(q *qp) {
	q.used = true
	if !q.active {
		q.active = true
		c.active = append(c.active, q)
	}
}

// expect counts requests as the worst card would, completing all at once.
func (c *cq) expect(n int) {
	if c.outstanding += n; c.outstanding > c.config.Depth && !c.overrun {
		c.overrun = true
		c.device.raise(verbs.Event{Kind: verbs.QueueFailed, Queue: c.config.ID, Cause: errOverrun.Error()})
	}
}

func (c *cq) Arm() error {
	if len(c.active) > alwaysActive {
		c.effort += armEffort * len(c.active)
	}
	for _, q := range c.active {
		q.arm()
	}
	return nil
}

func (c *cq) Disarm() {
	for _, q := range c.active {
		q.disarm()
	}
}

func (c *cq) FD() int { return c.epoll }

func (c *cq) Acknowledge() {
	n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(c.epoll), uintptr(unsafe.Pointer(&c.events)), uintptr(len(c.events)), 0, 0, 0)
	if errno != 0 {
		return // The descriptor stays readable.
	}
	for _, event := range c.events[:n] {
		switch q := c.byFD[event.Fd]; {
		case q == nil:
		case bell(event.Fd) == q.link.bell:
			q.rung()
		default:
			q.listen()
		}
	}
}

func (c *cq) watch(q *qp) error {
	for _, event := range q.link.events() {
		if err := unix.EpollCtl(c.epoll, unix.EPOLL_CTL_ADD, int(event.Fd), &event); err != nil {
			return fmt.Errorf("watch a queue pair's descriptors: %w", err)
		}
		c.byFD[event.Fd] = q
	}
	return nil
}

func (c *cq) unwatch(q *qp) {
	for _, event := range q.link.events() {
		if c.byFD[event.Fd] == q {
			delete(c.byFD, event.Fd)
			_ = unix.EpollCtl(c.epoll, unix.EPOLL_CTL_DEL, int(event.Fd), nil)
		}
	}
}

func (c *cq) Close() error { return unix.Close(c.epoll) }

// A receiveQueue is a queue pair's own, or an SRQ.
type receiveQueue struct {
	cq     *cq
	depth  int
	posted fifo.Queue[verbs.Receive]
}

func (c *cq) CreateSRQ(depth int) (verbs.SRQ, error) {
	if depth < 1 || depth > c.device.Limits().MaxSRQDepth || c.device.provider.Profile.RefusesSRQ {
		return nil, fmt.Errorf("a shared receive queue of depth %d: %w", depth, verbs.ErrUnsupported)
	}
	return &receiveQueue{cq: c, depth: depth}, nil
}

func (r *receiveQueue) PostReceives(receives []verbs.Receive) (int, error) {
	n := min(len(receives), r.depth-r.posted.Len())
	for i := range n {
		*r.posted.Add() = receives[i]
	}
	r.cq.expect(n)
	if n < len(receives) {
		return n, fmt.Errorf("the receive queue is full: %w", unix.ENOMEM)
	}
	return n, nil
}

func (r *receiveQueue) take() verbs.RequestID {
	id := r.posted.At(0).ID
	r.posted.Drop()
	r.cq.outstanding--
	return id
}

func (r *receiveQueue) Close() error {
	for r.posted.Len() > 0 {
		r.take()
	}
	return nil
}
