// Package lobby holds accepted sockets until they have said who they are. Anyone
// can open one, so it bounds their number and their time, in such a way that
// those which say nothing cannot keep the others out.
//
//	Enter ─▶ silent ──(Spoke)──▶ eager ─▶ admitted ─▶ Leave
//	            └───(if none is eager)───────▲
//
// A guest is admitted at once if there is a place, and otherwise waits in line.
// While any waits, an admitted guest keeps its place for only a quarter of its
// time. When the lines are full, the oldest silent guest makes way.
package lobby

import (
	"cmp"
	"container/list"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/patience"
)

// The causes of an eviction.
var (
	ErrCrowded = errors.New("too many handshakes are in progress")
	ErrTimeout = fmt.Errorf("the handshake took too long: %w", os.ErrDeadlineExceeded)
	ErrClosed  = fmt.Errorf("the listener has closed: %w", net.ErrClosed)

	errSlowest = fmt.Errorf("%w, and this one was the slowest", ErrCrowded)
)

// A Guest is one socket. Its methods are called on its room's loop.
type Guest interface {
	// Admit starts the handshake. It may be called from within Enter.
	Admit(ticket *Ticket)
	// Evict tells a guest, admitted or not, that it has lost its ticket, and
	// must close its socket or hand it on. It may be called from within Enter.
	Evict(cause error)
}

// Limits bound a lobby.
type Limits struct {
	// Places is how many guests may be admitted at once.
	Places int
	// Waiting is how many more may wait in line. With none, which suits a
	// handshake that costs little, a newcomer takes the oldest guest's place.
	Waiting int
	// Timeout is how long an admitted guest may stay, beside our own pauses.
	Timeout time.Duration
}

// Share returns one loop's part of the limits.
func (l Limits) Share(loops int) Limits {
	l.Places, l.Waiting = max(1, l.Places/loops), (l.Waiting+loops-1)/loops
	return l
}

// A Lobby is a listener's rooms, one for each loop.
type Lobby struct{ rooms map[*eventloop.Loop]*Room }

// New returns a lobby whose rooms share the limits.
func New(loops []*eventloop.Loop, limits Limits) *Lobby {
	l := &Lobby{rooms: map[*eventloop.Loop]*Room{}}
	for _, loop := range loops {
		l.rooms[loop] = NewRoom(loop, limits.Share(len(loops)))
	}
	return l
}

// On returns a loop's room.
func (l *Lobby) On(loop *eventloop.Loop) *Room { return l.rooms[loop] }

// Close closes each room, and waits for that. Call it off the loops.
func (l *Lobby) Close() {
	for loop, room := range l.rooms {
		_ = loop.Do(room.Close) // A loop that has stopped runs no guests.
	}
}

// A Room is the guests of one loop. Use it, and its tickets, only there.
type Room struct {
	loop   *eventloop.Loop
	limits Limits
	closed bool
	// Each ticket is in one of these, which are oldest first.
	silent, eager, admitted list.List
	// review goes off when the next guest in line may be admitted.
	review *eventloop.Timer
}

// NewRoom returns an empty room. Any goroutine may call it.
func NewRoom(loop *eventloop.Loop, limits Limits) *Room {
	r := &Room{loop: loop, limits: limits}
	r.review = loop.NewTimer(r.admitWaiting)
	return r
}

// Enter takes in a guest that has just been accepted.
func (r *Room) Enter(guest Guest) *Ticket {
	t := r.newTicket(guest)
	switch {
	case r.closed:
		guest.Evict(ErrClosed)
		return t
	case r.limits.Waiting == 0 && r.admitted.Len() >= r.limits.Places:
		oldest(&r.admitted).evict(errSlowest)
	case r.limits.Waiting > 0 && r.waiting() >= r.limits.Waiting:
		cmp.Or(oldest(&r.silent), oldest(&r.eager)).evict(ErrCrowded)
	}
	t.join(&r.silent)
	r.admitWaiting()
	return t
}

// Readmit takes in a guest that has left another loop's room in the middle of its
// handshake. It does not wait again, and has the given time.
func (r *Room) Readmit(guest Guest, left time.Duration) {
	if r.closed {
		guest.Evict(ErrClosed)
	} else {
		r.newTicket(guest).admit(left)
	}
}

// Close evicts every guest, and each that comes later.
func (r *Room) Close() {
	r.closed = true
	for _, line := range []*list.List{&r.silent, &r.eager, &r.admitted} {
		for line.Len() > 0 {
			oldest(line).evict(ErrClosed)
		}
	}
	r.review.Stop()
}

func (r *Room) waiting() int { return r.silent.Len() + r.eager.Len() }

func (r *Room) admitWaiting() {
	for r.waiting() > 0 {
		if r.admitted.Len() < r.limits.Places {
			cmp.Or(oldest(&r.eager), oldest(&r.silent)).admit(r.limits.Timeout)
			continue
		}
		slowest := oldest(&r.admitted)
		if grace := slowest.Left() - r.limits.Timeout*3/4; grace > 0 {
			r.review.Reset(grace)
			return
		}
		slowest.evict(errSlowest)
	}
}

func oldest(line *list.List) *Ticket {
	if line.Len() == 0 {
		return nil
	}
	return line.Front().Value.(*Ticket)
}

// A Ticket is a guest's standing in a room. It is void after Leave or Evict, and
// then its methods do nothing.
type Ticket struct {
	room    *Room
	guest   Guest
	line    *list.List // nil once void
	element *list.Element
	timer   *patience.Timer
}

func (r *Room) newTicket(guest Guest) *Ticket {
	t := &Ticket{room: r, guest: guest}
	t.timer = patience.NewTimer(r.loop, func() { t.evict(ErrTimeout) })
	return t
}

// Spoke says that a guest in line has sent something, so that it goes ahead of
// those that have not.
func (t *Ticket) Spoke() {
	if t.line == &t.room.silent {
		t.join(&t.room.eager)
	}
}

// Extend gives an admitted guest its whole time again, and makes it the newest.
// The caller bounds how often.
func (t *Ticket) Extend() {
	if t.line == &t.room.admitted {
		t.join(t.line)
		t.timer.Reset(t.room.limits.Timeout)
	}
}

// Left returns how much longer an admitted guest may stay.
func (t *Ticket) Left() time.Duration { return t.timer.Left() }

// Leave gives up the guest's place. A nil Ticket may leave too.
func (t *Ticket) Leave() {
	if t == nil || t.line == nil {
		return
	}
	t.line.Remove(t.element)
	t.line, t.element = nil, nil
	t.timer.Stop()
	if t.room.waiting() > 0 {
		t.room.review.Reset(0)
	}
}

func (t *Ticket) join(line *list.List) {
	if t.line != nil {
		t.line.Remove(t.element)
	}
	t.line, t.element = line, line.PushBack(t)
}

func (t *Ticket) admit(timeout time.Duration) {
	t.join(&t.room.admitted)
	t.timer.Reset(timeout)
	t.guest.Admit(t)
}

func (t *Ticket) evict(cause error) {
	t.Leave()
	t.guest.Evict(cause)
}
