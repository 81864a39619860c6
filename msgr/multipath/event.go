package multipath

import (
	"sync"

	"github.com/rs/zerolog"
)

// maxEvents bounds the events that wait for OnEvent.
const maxEvents = 1024

// An Event says that a path has come or gone. Further attempts at a path that
// is down make none, and nor does the end of a socket.
type Event struct {
	Socket SocketID
	// Peer is the address that was dialled. It is empty for an accepted socket.
	Peer string
	Path Path
	// State is any but Connecting. A path that is removed is Disconnected.
	State State
	// Cause says why a path is Down, Failed or Disconnected.
	Cause error
	// Missed counts the events just before this one that were dropped, because
	// 1,024 were waiting for OnEvent. The oldest go first.
	Missed int
}

// report logs an event and queues it.
func (n *Network) report(e Event) {
	level := zerolog.WarnLevel
	if e.State == Connected || e.State == Disconnected {
		level = zerolog.InfoLevel
	}
	n.host.Logger.WithLevel(level).Uint64("socket", uint64(e.Socket)).Stringer("path", e.Path).
		Err(e.Cause).Msg("path " + string(e.State))
	n.events.push(e)
}

// An eventQueue takes events off the loops. It has a goroutine only while it has
// events.
type eventQueue struct {
	handler func(Event)
	running sync.WaitGroup

	mu      sync.Mutex
	waiting []Event
	active  bool
}

func newEventQueue(handler func(Event)) *eventQueue { return &eventQueue{handler: handler} }

func (q *eventQueue) push(e Event) {
	if q.handler == nil {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.waiting = append(q.waiting, e); len(q.waiting) > maxEvents {
		q.waiting[1].Missed += q.waiting[0].Missed + 1
		q.waiting = q.waiting[1:]
	}
	if !q.active {
		q.active = true
		q.running.Go(func() {
			for e, ok := q.pop(); ok; e, ok = q.pop() {
				q.handler(e)
			}
		})
	}
}

func (q *eventQueue) pop() (e Event, ok bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.active = len(q.waiting) > 0; q.active {
		e, q.waiting = q.waiting[0], q.waiting[1:]
	}
	return e, q.active
}

// close waits for the events that have been pushed. No more may be.
func (q *eventQueue) close() { q.running.Wait() }
