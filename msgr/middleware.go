package msgr

import (
	"context"
	"slices"
)

// A Middleware runs around a handler.
type Middleware func(next Dispatcher) Dispatcher

// Wrap puts middleware around d's handlers, the first outermost. Each handler stays [Fast]
// or [Concurrent], and the middleware runs where it does.
func Wrap(d Dispatcher, middleware ...Middleware) Dispatcher {
	var chain Dispatcher = DispatcherFunc(func(ctx context.Context, m *Message) error {
		handler, _ := route(d, m.Type, placement{})
		return handler.Dispatch(ctx, m)
	})
	for _, wrap := range slices.Backward(middleware) {
		chain = wrap(chain)
	}
	return &wrapped{inner: d, chain: chain}
}

type wrapped struct{ inner, chain Dispatcher }

func (w *wrapped) Dispatch(ctx context.Context, m *Message) error { return dispatchByHand(ctx, m, w) }

// wrapCalls applies the Config's middleware for calls.
func (m *Messenger) wrapCalls() {
	if wrap := m.config.WrapCall; wrap != nil {
		m.wrappedCall = wrap(func(ctx context.Context, c *Conn, request *Message) (*Message, error) { return c.call(ctx, request) })
	}
	if wrap := m.config.WrapOpen; wrap != nil {
		m.wrappedOpen = wrap(func(ctx context.Context, c *Conn, request *Message) (*Stream, error) {
			return c.openStream(ctx, request)
		})
	}
}
