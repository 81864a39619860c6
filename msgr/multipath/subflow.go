package multipath

import (
	"slices"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath/internal/frame"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath/internal/stream"
)

// A subflow is one path of one socket, and the handler of that path's link.
type subflow struct {
	socket *socket
	slot   frame.Slot
	path   Path

	state    State
	reported State // in the last event
	cause    error
	info     msgr.SocketInfo
	joins    uint64

	link    msgr.ConnectedSocket // nil unless connected or stalled
	carried *stream.Path

	redial // only on the dialling side
}

func (s *socket) subflow(slot frame.Slot) *subflow {
	if i := slices.IndexFunc(s.subflows, func(f *subflow) bool { return f.slot == slot }); i >= 0 {
		return s.subflows[i]
	}
	return nil
}

// removeSubflow forgets a subflow that has no link.
func (s *socket) removeSubflow(f *subflow) {
	s.stream.Forget(f.slot)
	s.subflows = slices.DeleteFunc(slices.Clone(s.subflows), func(other *subflow) bool { return other == f })
}

func (f *subflow) connected() bool { return f.link != nil }

// become changes the subflow's state, and reports it if it is news.
func (f *subflow) become(state State, cause error) {
	s := f.socket
	f.state, f.cause = state, cause
	s.describe()
	if state != f.reported && !s.closed && !s.stream.Over() {
		f.reported = state
		s.network.report(Event{Socket: s.id, Peer: s.peer, Path: f.path, State: state, Cause: cause})
	}
	s.seat.flush.Defer()
}

// join hands a link to the stream, with what is still to be written of our
// greeting.
func (f *subflow) join(link msgr.ConnectedSocket, greeting []byte) {
	f.link, f.info = link, link.Info()
	f.joins++
	f.become(Connected, nil)
	link.SetHandler(f)
	f.carried = f.socket.stream.Join(f.slot, link, greeting)
}

// dropped follows up the stream's having finished with the link.
func (f *subflow) dropped(cause error) {
	f.link.Abort()
	f.link = nil
	if f.socket.dialler != nil {
		f.lost(cause)
	} else {
		f.become(Down, cause)
	}
}

func (f *subflow) Connected(error) {}

// Readable lets the owner read first, so that bytes pass from the link to the
// owner as they would with nothing in between.
func (f *subflow) Readable() {
	s, p := f.socket, f.carried
	seat := s.seat
	p.Arrived()
	if s.handler != nil && (s.dialler == nil || s.dialler.reported) {
		if s.handler.Readable(); seat.socket == nil {
			return
		}
	}
	p.Settle()
	if s.move != nil {
		seat.flush.Defer()
	}
}

func (f *subflow) Writable() { f.carried.Drained() }
