package msgr

import "context"

// A placement says where a handler runs: on the loop, among a concurrent dispatcher's
// goroutines, or else on the conn's dispatch goroutine.
type placement struct {
	fast bool
	pool *concurrent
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
			d, where = x.next, placement{pool: x}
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
// that calls it, as a rule from a wrapper of its own, which has hidden the handler's mark. It
// is too late to be fast, but a concurrent handler can still be handed on.
func dispatchByHand(ctx context.Context, m *Message, d Dispatcher) error {
	handler, where := route(d, m.Type, placement{})
	_, none := handler.(unhandled)
	switch in := m.in; {
	case in == nil || none || in.concurrent:
	case where.pool != nil:
		in.conn.messenger.warnOfHiddenMark(m.Type, "Concurrent")
		where.pool.handOn(ctx, m, handler)
		return nil
	case where.fast && !in.lent && !in.conn.messenger.warnedOfHiddenMark.Load() && caller() != onLoop:
		in.conn.messenger.warnOfHiddenMark(m.Type, "Fast")
	}
	return handler.Dispatch(ctx, m)
}

func (m *Messenger) warnOfHiddenMark(t MessageType, mark string) {
	if !m.warnedOfHiddenMark.Load() && m.warnedOfHiddenMark.CompareAndSwap(false, true) {
		m.log.Warn().Uint16("type", uint16(t)).Str("mark", mark).
			Msg("a dispatcher hides its handler's mark from the messenger: wrap it with msgr.Wrap")
	}
}
