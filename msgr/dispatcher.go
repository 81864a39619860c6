package msgr

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"
)

// A Dispatcher receives messages.
type Dispatcher interface {
	// Dispatch handles one message, which is valid until it returns unless it
	// is retained. The context ends when the conn is marked down or the
	// messenger closed. If the message is a call that has had no reply, an
	// error goes to the caller; any other is logged.
	Dispatch(ctx context.Context, m *Message) error
}

// DispatcherFunc makes a Dispatcher of a function.
type DispatcherFunc func(ctx context.Context, m *Message) error

// Dispatch calls f.
func (f DispatcherFunc) Dispatch(ctx context.Context, m *Message) error { return f(ctx, m) }

// Fast marks d to run on the conn's event loop, as each message arrives and with
// no copy of it. It then holds up every conn of that loop, so it must not block:
// its sends never wait, and it cannot Call. Its messages overtake those that are
// waiting for a queued dispatcher. Unless it retains a message, the same *Message then
// carries the next one.
func Fast(d Dispatcher) Dispatcher { return fastDispatcher{d} }

type fastDispatcher struct{ Dispatcher }

// A Mux is a Dispatcher that picks a handler by the message's type. Each handler
// may be [Fast] or not. The zero Mux is ready, and handlers can be added at any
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
func (x *Mux) Dispatch(ctx context.Context, m *Message) error {
	d, _ := route(x, m.Type)
	return d.Dispatch(ctx, m)
}

// unhandled is fast, so that a caller learns of it at once.
var unhandled = DispatcherFunc(func(context.Context, *Message) error { return ErrUnhandled })

// route finds the handler for a type, and whether it runs on the loop.
func route(d Dispatcher, t MessageType) (_ Dispatcher, fast bool) {
	d, fast = unwrap(d)
	mux, ok := d.(*Mux)
	if !ok {
		return d, fast
	}
	d = nil
	if handlers := mux.handlers.Load(); handlers != nil {
		d = (*handlers)[t]
	}
	d, inner := route(d, t)
	return d, fast || inner
}

// unwrap takes off the mark of [Fast].
func unwrap(d Dispatcher) (_ Dispatcher, fast bool) {
	for marked, ok := d.(fastDispatcher); ok; marked, ok = d.(fastDispatcher) {
		d, fast = marked.Dispatcher, true
	}
	if d == nil {
		return unhandled, true
	}
	return d, fast
}
