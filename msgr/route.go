package msgr

import (
	"context"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/dispatch"
)

// A placement says where a handler runs: on the loop, in a concurrent dispatcher's
// executor, or else in the conn's own.
type placement struct {
	fast     bool
	executor *dispatch.Executor
}

// unhandled is fast, so that a caller learns of it at once.
type unhandled struct{}

func (unhandled) Dispatch(context.Context, *Message) error { return ErrUnhandled }

// route finds the handler for a type. The innermost mark says where it runs.
func route(d Dispatcher, t MessageType, where placement) (Dispatcher, placement) {
	for {
		switch x := d.(type) {
		case nil:
			return unhandled{}, placement{fast: true}
		case DispatcherFunc:
			return d, where
		case fastDispatcher:
			d, where = x.Dispatcher, placement{fast: true}
		case *concurrent:
			d, where = x.next, placement{executor: x.executor}
		case *Mux:
			d = x.handler(t)
		case *wrapped:
			// Middleware may block, so it is not made fast for the lack of a handler.
			handler, inner := route(x.inner, t, where)
			if _, none := handler.(unhandled); !none {
				where = inner
			}
			return x.chain, where
		case Router:
			d = x.HandlerFor(t)
		default:
			return d, where
		}
	}
}

// routesByType reports whether route's answer depends on the type.
func routesByType(d Dispatcher) bool {
	switch x := d.(type) {
	case fastDispatcher:
		return routesByType(x.Dispatcher)
	case *concurrent:
		return routesByType(x.next)
	case *wrapped:
		return routesByType(x.inner)
	case *Mux, Router:
		return true
	}
	return false
}

// dispatchByHand is the Dispatch of whatever route sees through. So it is the application
// that calls it, as a rule from a wrapper of its own, which has hidden the handler's mark. The
// handler then runs where the wrapper does.
func dispatchByHand(ctx context.Context, m *Message, d Dispatcher) error {
	handler, where := route(d, m.Type, placement{})
	if _, none := handler.(unhandled); m.in != nil && m.in.request != nil && !none {
		r := m.in.request
		if plain := r.executor.IsSerial(); plain && where.fast {
			r.in.conn.messenger.warnOfHiddenMark(m.Type, "Fast")
		} else if where.executor != nil && (plain || r.executor == nil) {
			r.in.conn.messenger.warnOfHiddenMark(m.Type, "Concurrent")
		}
	}
	return handler.Dispatch(ctx, m)
}

func (m *Messenger) warnOfHiddenMark(t MessageType, mark string) {
	if !m.warnedOfHiddenMark.Load() && m.warnedOfHiddenMark.CompareAndSwap(false, true) {
		m.log.Warn().Str("type", label(t, m.config.TypeNames[t])).Str("mark", mark).
			Msg("a dispatcher hides its handler's mark from the messenger, so the handler runs where the dispatcher does: wrap it with msgr.Wrap")
	}
}
