package rdma

import (
	"errors"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// A target is the memory that a READ fills.
type target struct {
	into    chunkpool.Buf // where the bytes are wanted; our own reference
	segment verbs.Segment // where the device puts them: into, or the slot
	own     bool          // into is a chunk of ours, and not the reader's buffer
	// If the region of into will not do, one or both of these stand in.
	slot  slot
	lease lease
}

// A nextTarget is the target of the next READ, while it is being registered off the
// loop and until the reader comes back for it.
type nextTarget struct {
	target
	registering bool
	// refused is the last region that the device would not register a part of.
	refused *chunkpool.Region
}

func (n *nextTarget) ready() bool { return n.into.Len() > 0 }

// findTarget finds the cheapest registered memory for a READ into a prefix of into:
// the buffer's region, the buffer alone for the length of the READ, or a slot of the
// bounce buffer. If it has none yet, the reader will be notified.
func (f *fetcher) findTarget(into chunkpool.Buf, own bool) (t target, ok bool) {
	s := f.socket
	if f.next.ready() {
		t, f.next.target = f.next.target, target{}
		if startsWith(into, t.into) {
			return t, true
		}
		f.discard(t)
	}
	t, err := f.directTarget(into, own)
	if err != nil && !errors.Is(err, errWait) {
		t, err = f.bounceTarget(into, own)
	}
	if err != nil && !f.next.registering {
		s.retryLater()
	}
	return t, err == nil
}

func (f *fetcher) directTarget(into chunkpool.Buf, own bool) (target, error) {
	q := f.socket.queue
	// On iWARP a target is open to remote writes, which a region must never be.
	if !q.device.limits.ExposedSinks {
		segment, err := q.segment(into, optional)
		if err == nil {
			return f.hold(target{into: into, segment: segment, own: own}), nil
		} else if errors.Is(err, errWait) {
			return target{}, err
		}
	}
	return f.register(target{into: into, own: own}, into, transient)
}

func (f *fetcher) bounceTarget(into chunkpool.Buf, own bool) (target, error) {
	s, bounce := f.socket, &f.socket.queue.bounce
	slot, ok := bounce.take(s, into.Len())
	if !ok {
		return target{}, errWait
	}
	t := target{into: into.Slice(0, slot.length), segment: bounce.segment(slot), slot: slot, own: own}
	if s.queue.device.limits.ExposedSinks {
		return f.register(t, bounce.buf(slot), essential)
	}
	return f.hold(t), nil
}

// register finishes a target by registering just the bytes of mem. It borrows
// t.into, and takes over t.slot. On a slow device it returns errWait, and the
// target becomes the next.
func (f *fetcher) register(t target, mem chunkpool.Buf, p priority) (target, error) {
	s, memory := f.socket, f.socket.queue.device.memory
	err := verbs.ErrUnsupported
	if region := mem.Region(); region != nil && (region != f.next.refused || p == essential) {
		err = memory.charge(mem.Bytes(), p)
	}
	if err != nil {
		s.queue.bounce.put(s, t.slot)
		return target{}, err
	}
	t = f.hold(t)
	call := func() {
		t.lease, err = memory.register(memory.describe(mem.Region(), mem.Bytes()), memory.targetAccess)
		t.segment = verbs.Segment{Bytes: mem.Bytes(), Key: t.lease.Key}
	}
	check := func() {
		if err == nil {
			return
		}
		if !errors.Is(err, errOverBudget) {
			f.next.refused = mem.Region()
			if p == essential {
				s.failf("register the target of a READ: %w", err)
			}
		}
		f.release(t)
		t = target{}
	}
	if !s.queue.device.limits.SlowControl {
		call()
		check()
		return t, err
	}
	f.next.registering = true
	s.control(call, func() {
		check()
		f.next.target, f.next.registering = t, false
		s.inbox.notify()
	})
	return target{}, errWait
}

// discard frees a target that no READ has used.
func (f *fetcher) discard(t target) {
	s := f.socket
	s.control(func() { s.queue.device.memory.endLease(t.lease) }, func() { f.release(t) })
}

// hold gives a target its own reference to the memory that it is to fill.
func (f *fetcher) hold(t target) target {
	t.into = t.into.Share()
	if !t.own {
		f.borrowed++
	}
	return t
}

// release frees the memory of a target whose lease has ended.
func (f *fetcher) release(t target) {
	s := f.socket
	s.queue.bounce.put(s, t.slot)
	s.queue.release(t.into)
	if t.own || t.into.Len() == 0 {
		return
	}
	f.borrowed--
	if f.borrowed == 0 && f.unposting {
		f.unposting = false
		s.inbox.notify()
	}
}
