package cephx

import (
	"context"
	"errors"
	"sync"
	"time"
)

// A ticket admits its holder to one service. Its session key has the lower of the
// client's type of key and the service's, so one set can mix types.
type ticket struct {
	session  Key
	validity time.Duration
	opaque   []byte // only the service can read it
}

// noTicket is the encoding of an empty ticket: a version, a secret's id, a blob.
var noTicket = []byte(writer{}.u8(1).u64(0).blob(nil))

// A ticketSet is what one exchange with a monitor gave. Once stored, it never changes.
type ticketSet struct {
	globalID uint64
	issued   time.Time
	tickets  map[service]ticket
}

// renewAt leaves half of the shortest validity in which to reach a monitor.
func (s *ticketSet) renewAt() time.Time {
	shortest := s.tickets[serviceAuth].validity
	for _, t := range s.tickets {
		if t.validity > 0 {
			shortest = min(shortest, t.validity)
		}
	}
	return s.issued.Add(shortest / 2)
}

// tickets writes a list of one ticket, which holds nothing.
func (w writer) tickets(key Key, to service, session Key, validity time.Duration) writer {
	return w.u8(1).u32(1).
		u32(uint32(to)).u8(1).sealed(key, usageSessionKey, writer{}.u8(1).key(session).duration(validity)).
		u8(0).blob(noTicket)
}

// tickets reads a list of tickets into set. One that replaces a ticket of old is
// sealed with that one's session key.
func (r *reader) tickets(set *ticketSet, key Key, old *ticketSet) {
	r.version()
	for n := r.u32(); n > 0 && r.err == nil; n-- {
		var t ticket
		to := service(r.u32())
		r.version()
		r.sealed(key, usageSessionKey, func(r *reader) {
			r.version()
			t.session, t.validity = r.key(), r.duration()
		})
		switch sealed := r.u8() != 0; {
		case !sealed:
			t.opaque = r.blob()
		case old == nil || old.tickets[to].session.IsZero():
			r.fail(errors.New("it renews a ticket that we did not show"))
		default:
			r.sealed(old.tickets[to].session, usageRenewedTicket, func(r *reader) { t.opaque = r.blob() })
		}
		t.opaque = append([]byte(nil), t.opaque...) // The payload is only lent.
		set.tickets[to] = t
	}
}

// A ticketStore holds the newest tickets, and connects those who need them with
// whoever renews them.
type ticketStore struct {
	mu      sync.Mutex
	set     *ticketSet
	keeper  chan struct{} // asks for a renewal; nil if nobody renews
	failure error         // of the last renewal
	changed chan struct{} // closed when any of the above changes; nil if nobody waits
}

func (s *ticketStore) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	if s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
}

func (s *ticketStore) current() *ticketSet {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.set
}

func (s *ticketStore) valid(to service) (*ticketSet, ticket, bool) {
	set := s.current()
	if set == nil {
		return nil, ticket{}, false
	}
	t := set.tickets[to]
	return set, t, time.Since(set.issued) < t.validity
}

// replace stores the outcome of an exchange that began with old. Of two first
// exchanges that overlap, the earlier keeps its global id.
func (s *ticketStore) replace(old, set *ticketSet) {
	s.update(func() {
		held := s.set
		if held == nil || held == old || held.globalID == set.globalID ||
			time.Since(held.issued) >= held.tickets[serviceAuth].validity {
			s.set = set
		}
	})
}

func (s *ticketStore) forget(set *ticketSet) {
	s.update(func() {
		if s.set == set {
			s.set = nil
		}
	})
}

func (s *ticketStore) askForRenewal() {
	s.mu.Lock()
	defer s.mu.Unlock()
	select {
	case s.keeper <- struct{}{}:
	default:
	}
}

// await returns a valid ticket, and waits for one if somebody renews them.
func (s *ticketStore) await(ctx context.Context, to service) (*ticketSet, ticket, error) {
	for asked := false; ; asked = true {
		s.mu.Lock()
		if s.changed == nil {
			s.changed = make(chan struct{})
		}
		changed, kept, failure := s.changed, s.keeper != nil, s.failure
		s.mu.Unlock()

		set, t, ok := s.valid(to)
		switch {
		case ok:
			return set, t, nil
		case !kept:
			return nil, t, errors.New("they come from a monitor, by KeepTickets")
		case !asked:
			s.askForRenewal()
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, t, errors.Join(context.Cause(ctx), failure)
		}
	}
}

// GlobalID returns the id that the monitors have given us, or zero. Renewals keep
// it, unless no monitor could be reached for as long as its ticket lasted.
func (a *Auth) GlobalID() uint64 {
	if set := a.tickets.current(); set != nil {
		return set.globalID
	}
	return 0
}
