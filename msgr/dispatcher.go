package msgr

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/dispatch"
)

// A Dispatcher receives messages. A plain one gets each conn's messages one at a time, in
// order, and may block. See also [Concurrent] and [Fast].
type Dispatcher interface {
	// Dispatch handles one message, which is valid until it returns unless it
	// is retained. If the message is a call that has had no reply, an error goes to the caller;
	// any other is logged.
	//
	// A call's context has the caller's deadline and [Metadata]. It ends when the caller gives up
	// or has gone, and when the message is released. A one-way message's ends only when the conn is
	// marked down or the messenger closed. Pass it to whatever the handler sends or calls.
	Dispatch(ctx context.Context, m *Message) error
}

// DispatcherFunc makes a Dispatcher of a function.
type DispatcherFunc func(ctx context.Context, m *Message) error

// Dispatch calls f.
func (f DispatcherFunc) Dispatch(ctx context.Context, m *Message) error { return f(ctx, m) }

// Fast marks d to run on the conn's event loop, as each message arrives and with
// no copy of it. It then holds up every conn of that loop, so it must not block:
// its sends never wait, and it cannot Call. Its messages overtake those that are
// waiting for a plain dispatcher. Unless it retains a message, the same *Message and
// the same context then serve the next one.
func Fast(d Dispatcher) Dispatcher { return fastDispatcher{d} }

type fastDispatcher struct{ Dispatcher }

// Concurrent marks d to handle up to limit messages at once, from all conns together. Each
// handler may block, and needs no [Message.Retain]. The other messages wait within the
// throttles, and take turns among conns and by priority. They begin in order, and pass those
// that wait for a plain dispatcher. A call that could not finish by its deadline is refused as it
// arrives, with [ErrOverloaded].
//
// Each depth of nested calls has a limit of its own, so handlers never shut out the calls that
// they wait for. A handler that has waited 5 ms to send to its own peer, or 10 ms for more of its
// stream, no longer counts, so a slow peer shuts out no other.
//
// It panics if limit is not positive.
func Concurrent(limit int, d Dispatcher) Dispatcher {
	if limit <= 0 {
		panic(fmt.Sprintf("msgr: Concurrent needs a limit of at least 1, not %d", limit))
	}
	return &concurrent{next: d, executor: dispatch.NewConcurrent(limit)}
}

type concurrent struct {
	next     Dispatcher
	executor *dispatch.Executor
}

func (p *concurrent) Dispatch(ctx context.Context, m *Message) error {
	return dispatchByHand(ctx, m, p)
}

// A Mux is a Dispatcher that picks a handler by the message's type. Each handler
// may be [Fast], [Concurrent] or plain. The zero Mux is ready, and handlers can be added at any
// time.
type Mux struct {
	mu       sync.Mutex
	handlers atomic.Pointer[map[MessageType]Dispatcher]
}

// Handle sets the handler for a type, in place of any before it. Nil removes it.
func (x *Mux) Handle(t MessageType, d Dispatcher) {
	x.mu.Lock()
	defer x.mu.Unlock()
	handlers := map[MessageType]Dispatcher{}
	if old := x.handlers.Load(); old != nil {
		handlers = maps.Clone(*old)
	}
	handlers[t] = d
	x.handlers.Store(&handlers)
}

// HandleFunc is Handle for a function.
func (x *Mux) HandleFunc(t MessageType, f func(ctx context.Context, m *Message) error) {
	x.Handle(t, DispatcherFunc(f))
}

// Dispatch calls the handler for m's type, or returns [ErrUnhandled].
func (x *Mux) Dispatch(ctx context.Context, m *Message) error { return dispatchByHand(ctx, m, x) }

func (x *Mux) handler(t MessageType) Dispatcher {
	if handlers := x.handlers.Load(); handlers != nil {
		return (*handlers)[t]
	}
	return nil
}

// A Router is a Dispatcher that picks handlers as a [Mux] does, in a way of its own. The
// messenger calls HandlerFor in place of Dispatch, and so sees each handler's [Fast] or
// [Concurrent].
type Router interface {
	Dispatcher
	// HandlerFor returns the handler for a type, or nil if there is none. It is called on
	// the loops, for each message, and must not block.
	HandlerFor(t MessageType) Dispatcher
}
