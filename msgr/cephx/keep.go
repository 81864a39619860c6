package cephx

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/asyncmsgr/asyncmsgr/internal/monhost"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

const (
	// monitorTimeout is how long one monitor has to answer.
	monitorTimeout = 10 * time.Second

	// Renewals are at least minRenewalGap apart, and further after each failure.
	minRenewalGap = 500 * time.Millisecond
	maxRenewalGap = 30 * time.Second
)

// KeepTickets fetches tickets from the first of the Ceph monitors that answers,
// and then renews them, halfway through their life, until stop is called. It
// dials through m, which must have a among its methods, and m's OnEvent sees those
// brief conns. The context bounds only the first fetch.
//
// Each of monitors is one address, or a list as in Ceph's mon_host, such as
// "mon1,mon2,mon3" or "[v2:A:3300/0,v1:A:6789/0] [v2:B:3300/0,v1:B:6789/0]". The
// port is 3300 if none is given. Several monitors are asked at once.
//
// A failed renewal is retried with backoff. If the tickets do expire, a dial
// waits for new ones, and otherwise fails with [ErrNoTicket] and the cause.
func (a *Auth) KeepTickets(ctx context.Context, m *msgr.Messenger, monitors ...string) (stop func(), err error) {
	if len(monitors) == 0 {
		return nil, errors.New("cephx: KeepTickets needs the address of a monitor")
	}
	addrs, err := monhost.Parse(monitors...)
	if err != nil {
		return nil, fmt.Errorf("cephx: monitors: %w", err)
	}
	return a.tickets.keep(ctx, func(ctx context.Context) error { return a.fetch(ctx, m, addrs) })
}

// fetch needs only a handshake, which stores the tickets on its way.
func (a *Auth) fetch(ctx context.Context, m *msgr.Messenger, addrs []string) error {
	a.asking.Store(&addrs)
	defer a.asking.Store(nil)
	before := a.tickets.current()
	gaveTickets := func(peer msgr.Peer) error {
		if !peer.Ceph || peer.Auth != Method || a.tickets.current() == before {
			return errors.New("it gave no tickets: it is no Ceph monitor, or this Auth was not used")
		}
		return nil
	}
	conn, err := monhost.Hunt{Messenger: m, Addrs: addrs, Timeout: monitorTimeout, Check: gaveTickets}.Run(ctx)
	if err != nil {
		return fmt.Errorf("cephx: fetch tickets from %w", err)
	}
	conn.MarkDown()
	return nil
}

// isAsking reports whether a fetch that is under way takes hostPort for a monitor.
func (a *Auth) isAsking(hostPort string) bool {
	addrs := a.asking.Load()
	return addrs != nil && slices.ContainsFunc(*addrs, func(addr string) bool {
		return addr == hostPort || strings.HasPrefix(addr, hostPort+"/")
	})
}

func (s *ticketStore) keep(ctx context.Context, fetch func(context.Context) error) (stop func(), err error) {
	asked := make(chan struct{}, 1)
	s.update(func() {
		if s.keeper != nil {
			err = errors.New("cephx: KeepTickets is already running")
			return
		}
		s.keeper = asked
	})
	if err != nil {
		return nil, err
	}
	resign := func() { s.update(func() { s.keeper = nil }) }
	if err := fetch(ctx); err != nil {
		resign()
		return nil, err
	}

	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer resign()
		s.renew(ctx, asked, fetch)
	}()
	return func() { cancel(); <-done }, nil
}

func (s *ticketStore) renew(ctx context.Context, asked <-chan struct{}, fetch func(context.Context) error) {
	gap := minRenewalGap
	for sleep(ctx, gap+rand.N(gap/2), nil) {
		if set := s.current(); set != nil && !sleep(ctx, time.Until(set.renewAt()), asked) {
			return
		}
		err := fetch(ctx)
		s.update(func() { s.failure = err })
		if gap = min(2*gap, maxRenewalGap); err == nil {
			gap = minRenewalGap
		}
	}
}

// sleep reports false if ctx ended.
func sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	select {
	case <-time.After(d):
	case <-wake:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
