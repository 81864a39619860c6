package msgr

import (
	"sync/atomic"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/fifo"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// maxPendingEvents bounds the events that wait for a slow handler. Past it, only
// those that tell of a loss are added.
const maxPendingEvents = 256

// resetPatience is how long a remote reset waits for the old session's handlers while a nested call
// of the new one is behind it, since they may be waiting for that call.
const resetPatience = time.Second

// An eventNumber counts a conn's events, from 1.
type eventNumber uint32

// A gate keeps a conn's events in order with its messages. Each event waits for the plain
// handlers before it, and the plain messages after it wait for the event. A reset, remote or
// not, does the same with all handlers. It belongs to the loop.
type gate struct {
	events fifo.Queue[pendingEvent]
	// last is the number of the last event, and lastReset that of the last reset.
	last, lastReset eventNumber
	lastKind        EventKind
	// resets counts those among the events.
	resets int
	// running says that the first event has been given to its handler, and handled that that has returned.
	running bool
	handled atomic.Bool
}

type pendingEvent struct {
	Event
	unacked []*proto.Envelope
	since   proto.Time
}

func (k EventKind) isReset() bool { return k >= EventRemoteReset }

// holds returns the event that a message must wait for, or zero.
func (g *gate) holds(plain bool) eventNumber {
	switch {
	case plain && g.events.Len() > 0:
		return g.last
	case g.resets > 0:
		return g.lastReset
	}
	return 0
}

// takes reports whether an event is worth adding.
func (g *gate) takes(kind EventKind, lost bool) bool {
	repeat := kind == EventRemoteReset && g.lastKind == EventRemoteReset && !lost
	return g.events.Len() < maxPendingEvents || kind.isReset() && !repeat
}

func (g *gate) add(event pendingEvent) {
	*g.events.Add() = event
	g.last, g.lastKind = g.last+1, event.Kind
	if event.Kind.isReset() {
		g.resets, g.lastReset = g.resets+1, g.last
	}
}

// advance starts the first event's handler, if it is its turn.
func (g *gate) advance(now proto.Time, b *inbox) {
	if g.running || g.events.Len() == 0 {
		return
	}
	event := *g.events.At(0)
	if b.anyRunning(!event.Kind.isReset()) && !g.outOfPatience(now, &event, b) {
		return
	}
	g.running = true
	c := b.driver.conn
	c.worker.loop.Readied()
	c.source.Crew.Go(func() {
		defer c.driver.wake.Post()
		defer g.handled.Store(true)
		event.handle()
	})
}

func (g *gate) outOfPatience(now proto.Time, event *pendingEvent, b *inbox) bool {
	if event.Kind != EventRemoteReset || now-event.since < resetPatience || b.anyRunning(true) {
		return false
	}
	for r := range b.requests.All {
		if r.gatedBy != 0 && r.job.Depth > 0 {
			return true
		}
	}
	return false
}

// reopen lets by the messages that were waiting for an event that has been handled. It
// reports whether that was the conn's last.
func (g *gate) reopen(b *inbox) (last bool) {
	if !g.handled.Load() {
		return false
	}
	number, kind := g.last-eventNumber(g.events.Len()-1), g.events.At(0).Kind
	for r := range b.requests.All {
		if r.gatedBy == number {
			r.gatedBy = 0
			b.start(r)
		}
	}
	g.events.Drop()
	g.running = false
	g.handled.Store(false)
	if kind.isReset() {
		g.resets--
	}
	return kind == EventReset
}

// handle gives an event to the application. caller looks for it on the stack.
//
//go:noinline
func (p *pendingEvent) handle() {
	event := p.Event
	for _, e := range p.unacked {
		event.Unacked = append(event.Unacked, copyOf(e))
		e.Drop()
	}
	if event.Kind == EventReset {
		event.Undispatched = int(event.Conn.tally.dropped.Load())
	}
	if handler := event.Conn.messenger.config.OnEvent; handler != nil {
		handler(event)
	}
}

func copyOf(e *proto.Envelope) *Message {
	h, segments := &e.Header, e.Segments(make([]byte, 0, e.Size()))
	m := &Message{
		Type: MessageType(h.Type), Version: h.Version, CompatVersion: h.CompatVersion,
		Priority: Priority(h.Priority), TID: TID(h.TID),
		Front: segments[0], Middle: segments[1], Data: segments[2],
	}
	if h.Kind.HasMetadata() {
		m.Metadata, m.Front, _ = wire.ParseMetadata(m.Front) // We encoded it.
	}
	return m
}
