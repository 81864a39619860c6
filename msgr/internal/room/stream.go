package room

import "github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"

var (
	// LeastStream is the room that an idle sender keeps. It stands, outside the budget, once the
	// stream's reader has waited.
	LeastStream = Load{Bytes: 4 << 10, Messages: 4}
	// MostStream is the most that a stream's window grows to.
	MostStream = Load{Bytes: 32 << 20, Messages: 32 << 10}
)

const (
	// A window grows unread to hold unreadBytes in messages of any size, or one message of
	// unreadMessage. So two ends that both send before they receive get a little way.
	unreadBytes   = 128 << 10
	unreadMessage = 8 << 20

	// streamGrowth multiplies a window that has kept both its ends waiting.
	streamGrowth = 4
	// firstShare is the part of what the budget can spare that a new stream may take.
	firstShare = 8
	// pacedMessages is how many messages a reader that sets the pace allows at a time.
	pacedMessages = 256
)

// A StreamWindow is a [Window] that follows a stream's reader. It never waits for the budget: a
// reader that waits is always given the next message, however large.
type StreamWindow struct {
	Window
	// starvedOf is the last message that the sender has had to wait with, until the window grows.
	starvedOf Load
}

// NewStreamWindow returns a window that has promised nothing.
func NewStreamWindow(budget *Budget) StreamWindow {
	return StreamWindow{Window: NewWindow(budget, Load{}, MostStream)}
}

// Open promises a first window of about so many bytes, or what less the budget can spare.
func (w *StreamWindow) Open(bytes int) wire.FirstWindow {
	spare := w.account.budget.spare().Bytes
	for first := wire.MaxFirstWindow; first > 0; first-- {
		l := FromWire(first.Load())
		if (first == 1 || l.Bytes <= min(bytes, spare/firstShare)) && w.account.takeSpare(l) {
			w.lease, w.promised = l, l
			return first
		}
	}
	return 0
}

// Ask says that the sender waits to send a message.
func (w *StreamWindow) Ask(size int) {
	w.starvedOf = One(size)
	w.Window.Ask(size)
}

// Review returns what more to promise the sender, if that is worth a signal. Idle says that the
// reader waits, with nothing left to take.
func (w *StreamWindow) Review(idle bool) (grant Load) {
	if w.account.scarce() {
		w.Trim()
	}
	switch next := w.held.Plus(w.want); {
	case idle:
		w.standing = LeastStream
		w.widen()
		w.force(w.want)
	case w.want.IsZero():
	case next.Bytes <= unreadBytes:
		w.grow(Load{unreadBytes, 2 * next.Messages})
	case w.held.Messages == 0 && next.Bytes <= unreadMessage:
		w.grow(next)
	}
	if w.want.IsZero() && w.refillDue() || !w.want.IsZero() && w.want.Within(w.Size().Minus(w.held)) {
		return w.promise()
	}
	return Load{}
}

// widen grows a window in whichever of its two counts has held the sender up.
func (w *StreamWindow) widen() {
	if w.starvedOf.IsZero() {
		return
	}
	size := w.Size().Max(FromWire(wire.FirstWindow(1).Load()).Div(streamGrowth))
	if size.Messages*w.starvedOf.Bytes < size.Bytes {
		size.Messages *= streamGrowth
	} else {
		size.Bytes = max(size.Bytes, w.starvedOf.Bytes) * streamGrowth
	}
	w.starvedOf = Load{}
	w.grow(size)
}

// Pace is Review for an idle reader that wants only so many bytes to be sent, since it has the
// memory for them.
func (w *StreamWindow) Pace(bytes int) (grant Load) {
	next := Load{bytes, pacedMessages}.Max(w.want)
	if grant = next.Beyond(w.promised); grant.Bytes == 0 && grant.Messages <= pacedMessages/2 {
		return Load{}
	}
	w.Trim()
	w.force(w.promised.Plus(grant))
	w.promised, w.want, w.starvedOf = w.promised.Plus(grant), Load{}, Load{}
	return grant
}
