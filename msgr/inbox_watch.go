package msgr

import (
	"fmt"
	"reflect"
	"runtime"
	"strings"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/insight"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
)

// This file notices the handlers that are stuck, as on a hung disk.

// slowTime is how long a handler may take if no deadline says otherwise.
const slowTime = 30 * time.Second

// watch looks, once a second, at the messages whose handlers have begun. It is they that are
// named, and not those that wait behind them.
func (b *inbox) watch(now proto.Time) {
	second := uint32(now/time.Second) + 1
	if second == b.watchedAt {
		return
	}
	b.watchedAt = second
	for r := range b.requests.All {
		unanswered := r.isCall && !r.has(flagClaimed)
		if !r.has(flagBegun) || r.has(flagReleased) || r.has(flagReturned) && !unanswered {
			continue
		}
		if r.watchedSince == 0 {
			r.watchedSince = second
		}
		if why := whyStuck(r, time.Duration(second-r.watchedSince)*time.Second, unanswered); why != "" {
			b.warnOfHandler(now, r, why)
		}
	}
}

// whyStuck returns "" if a request may have taken so long in good health.
func whyStuck(r *request, watched time.Duration, unanswered bool) string {
	switch {
	case watched <= room.StallTime:
	case unanswered && r.has(flagAbandoned):
		return "its caller gave up over " + room.StallTime.String() + " ago"
	case r.executor.Jammed(&r.job) >= room.StallTime:
		return "others have waited for its slot for " + room.StallTime.String()
	case watched > slowTime && r.stream == nil && (r.job.Deadline == 0 || !unanswered):
		return "it has run for " + slowTime.String()
	}
	return ""
}

func (b *inbox) warnOfHandler(now proto.Time, r *request, why string) {
	c, name := b.driver.conn, r.typeName()
	m := c.messenger
	f := fault{what: faultStuck, subject: name}
	if !insight.IsRPC(r.in.messageType) || name == "" { // A method's name says more than the code that serves them all.
		f.subject = handlerName(m.config.Dispatcher, r.in.messageType)
	}
	if !r.executor.IsSerial() {
		f.executor = r.executor
	}
	if m.faults.IsNews(f) {
		c.describe(m.log.Warn()).Str("type", label(r.in.messageType, name)).Str("handler", f.subject).
			Stringer("age", (now - r.arrivedAt).Round(time.Second)).Msg("a handler is stuck: " + why)
	}
}

// handlerName names the function or the type that handles messages of a type, inside any middleware.
func handlerName(d Dispatcher, t MessageType) string {
	for {
		switch x := d.(type) {
		case DispatcherFunc:
			return strings.TrimSuffix(runtime.FuncForPC(reflect.ValueOf(x).Pointer()).Name(), "-fm")
		case fastDispatcher:
			d = x.Dispatcher
		case *concurrent:
			d = x.next
		case *Mux:
			d = x.handler(t)
		case *wrapped:
			d = x.inner
		case Router:
			d = x.HandlerFor(t)
		default:
			return fmt.Sprintf("%T", d)
		}
	}
}
