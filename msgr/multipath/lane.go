package multipath

import (
	"slices"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath/internal/frame"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath/internal/stream"
)

// A lane is one path of one socket, and the handler of that path's link.
type lane struct {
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

func (s *socket) lane(slot frame.Slot) *lane {
	if i := slices.IndexFunc(s.lanes, func(l *lane) bool { return l.slot == slot }); i >= 0 {
		return s.lanes[i]
	}
	return nil
}

// removeLane forgets a lane that has no link.
func (s *socket) removeLane(l *lane) {
	s.stream.Forget(l.slot)
	s.lanes = slices.DeleteFunc(slices.Clone(s.lanes), func(other *lane) bool { return other == l })
}

func (l *lane) connected() bool { return l.link != nil }

// become changes the lane's state, and reports it if it is news.
func (l *lane) become(state State, cause error) {
	s := l.socket
	l.state, l.cause = state, cause
	s.describe()
	if state != l.reported && !s.closed && !s.stream.Over() {
		l.reported = state
		s.network.report(Event{Socket: s.id, Peer: s.peer, Path: l.path, State: state, Cause: cause})
	}
	s.seat.flush.Defer()
}

// join hands a link to the stream, with what is still to be written of our
// greeting.
func (l *lane) join(link msgr.ConnectedSocket, greeting []byte) {
	l.link, l.info = link, link.Info()
	l.joins++
	l.become(Connected, nil)
	link.SetHandler(l)
	l.carried = l.socket.stream.Join(l.slot, link, greeting)
}

// dropped follows up the stream's having finished with the link.
func (l *lane) dropped(cause error) {
	l.link.Abort()
	l.link = nil
	if l.socket.dialler != nil {
		l.lost(cause)
	} else {
		l.become(Down, cause)
	}
}

func (l *lane) Connected(error) {}

// Readable lets the owner read first, so that bytes pass from the link to the
// owner as they would with nothing in between.
func (l *lane) Readable() {
	s, p := l.socket, l.carried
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

func (l *lane) Writable() { l.carried.Drained() }
