package rdma

import (
	"errors"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/fifo"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// A long payload is exposed a run at a time. Runs that are pinned one by one are
// short, to fit a small memlock limit.
const (
	maxPinnedRun = 1 << 20
	maxRun       = 64 << 20
)

// An exposer lets the peer READ runs of the stream, and nothing around them. It
// binds a memory window to a run if it can (expose_window.go), and otherwise
// registers the run by itself, off the loop if the device is slow.
//
//	next --the offer is sent--> offered --the peer has read it--> withdrawing
//
// A run's memory is held until the device has said that its key is withdrawn.
type exposer struct {
	socket  *socket
	windows windows

	next        exposure // for the front of the stream, if it is exposed already
	registering bool     // next is on its way
	offered     fifo.Queue[exposure]
	withdrawing int
	// refused is the last region that the device would not register a run of.
	refused *chunkpool.Region
}

// An exposure is a run that the peer may READ. The zero exposure is none.
type exposure struct {
	verbs.Exposure
	window verbs.Window  // nil if the run is registered by itself
	bytes  chunkpool.Buf // our own reference
}

// offer takes a run from the first piece of src, and stages its offer. After
// errWait the writer will be unblocked. Any other error means that the piece
// cannot be exposed.
func (x *exposer) offer(src *chunkpool.List) error {
	s, piece := x.socket, src.Pieces()[0]
	if x.next.bytes.Len() > 0 && !startsWith(piece, x.next.bytes) {
		x.withdraw(x.next)
		x.next = exposure{}
	}
	if x.next.bytes.Len() == 0 {
		if err := x.expose(piece); err != nil {
			return err
		}
	}
	length := x.next.bytes.Len()
	sent := s.sends.sendRun(run{x.next.Remote, length})
	if !sent {
		return errWait
	}
	*x.offered.Add(), x.next = x.next, exposure{}
	src.Discard(length)
	s.counts.runsSent.Add(1)
	return nil
}

// expose makes a prefix of piece the next run.
func (x *exposer) expose(piece chunkpool.Buf) (err error) {
	outstanding := x.offered.Len() + x.withdrawing
	if x.registering || outstanding >= x.socket.sends.depth {
		return errWait
	}
	x.next, err = x.windows.bind(piece.Slice(0, min(piece.Len(), maxRun)))
	if !errors.Is(err, errNoWindow) {
		return err
	}
	err = x.register(piece.Slice(0, min(piece.Len(), x.socket.queue.device.runSize)))
	if errors.Is(err, errOverBudget) && outstanding > 0 {
		return errWait // Our earlier runs will make room.
	}
	return err
}

func (x *exposer) register(bytes chunkpool.Buf) error {
	s, memory := x.socket, x.socket.queue.device.memory
	if bytes.Region() == x.refused {
		return verbs.ErrUnsupported
	}
	if err := memory.charge(bytes.Bytes(), transient); err != nil {
		return err
	}
	if s.queue.device.limits.SlowControl {
		x.registerOffLoop(bytes.Share())
		return errWait
	}
	// Shared memory would have the peer map the run's file anew each time, unless
	// something in it stays registered.
	_, _ = s.queue.registration(bytes, optional)
	e, err := memory.expose(s.qp, bytes)
	if err == nil {
		x.next = exposure{Exposure: e, bytes: bytes.Share()}
	}
	return err
}

func (x *exposer) registerOffLoop(bytes chunkpool.Buf) {
	s := x.socket
	var e verbs.Exposure
	var err error
	x.registering = true
	s.control(func() { e, err = s.queue.device.memory.expose(s.qp, bytes) }, func() {
		x.registering = false
		s.writer.unblock()
		if err == nil {
			x.next = exposure{Exposure: e, bytes: bytes}
			return
		}
		if !errors.Is(err, errOverBudget) {
			x.refused = bytes.Region()
		}
		s.queue.release(bytes)
	})
}

// withdrawOldest takes back a run that the peer has read.
func (x *exposer) withdrawOldest() {
	e := *x.offered.At(0)
	x.offered.Drop()
	x.withdraw(e)
}

func (x *exposer) withdraw(e exposure) {
	s := x.socket
	x.withdrawing++
	switch {
	case e.window != nil:
		x.windows.invalidate(e)
	case s.queue.device.limits.SlowControl:
		x.revokeOffLoop(e)
	default:
		x.revoke(e)
		x.withdrawn(e)
	}
}

func (x *exposer) revoke(e exposure) {
	x.socket.queue.device.memory.revoke(x.socket.qp, e.Exposure, e.bytes)
}

func (x *exposer) revokeOffLoop(e exposure) {
	x.socket.control(func() { x.revoke(e) }, func() {
		x.withdrawn(e)
		x.socket.writer.unblock()
	})
}

// withdrawn lets go of a run that the peer can no longer read.
func (x *exposer) withdrawn(e exposure) {
	x.withdrawing--
	x.socket.queue.release(e.bytes)
}

// close returns the two halves of freeing the runs of a queue pair that has failed:
// a control call, which must come before it is destroyed, and what follows.
func (x *exposer) close() (revoke, release func()) {
	var runs []exposure
	if x.next.bytes.Len() > 0 {
		runs, x.next = append(runs, x.next), exposure{}
	}
	for _, queue := range []*fifo.Queue[exposure]{&x.offered, &x.windows.invalidating} {
		for ; queue.Len() > 0; queue.Drop() {
			runs = append(runs, *queue.At(0))
		}
	}
	revoke = func() {
		x.windows.close()
		for _, e := range runs {
			if e.window == nil {
				x.revoke(e)
			}
		}
	}
	return revoke, func() {
		for _, e := range runs {
			x.socket.queue.release(e.bytes)
		}
	}
}
