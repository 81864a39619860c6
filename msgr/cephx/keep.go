package cephx

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

const (
	// monitorTimeout is how long one monitor has, before the next is tried.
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
// A failed renewal is retried with backoff. If the tickets do expire, a dial
// waits for new ones, and otherwise fails with [ErrNoTicket] and the cause.
func (a *Auth) KeepTickets(ctx context.Context, m *msgr.Messenger, monitors ...string) (stop func(), err error) {
	if len(monitors) == 0 {
		return nil, errors.New("cephx: KeepTickets needs the address of a monitor")
	}
	return a.tickets.keep(ctx, func(ctx context.Context) error { return a.fetch(ctx, m, monitors) })
}

// fetch needs only the handshake, which stores the tickets on its way.
func (a *Auth) fetch(ctx context.Context, m *msgr.Messenger, monitors []string) error {
	var failures []error
	for _, addr := range monitors {
		before := a.tickets.current()
		err := handshake(ctx, m, addr)
		if err == nil && a.tickets.current() == before {
			err = errors.New("it gave no tickets: it is no Ceph monitor, or this Auth was not used")
		}
		if err == nil {
			return nil
		}
		failures = append(failures, fmt.Errorf("cephx: fetch tickets from %s: %w", addr, err))
	}
	return errors.Join(failures...)
}

func handshake(ctx context.Context, m *msgr.Messenger, addr string) error {
	ctx, cancel := context.WithTimeout(ctx, monitorTimeout)
	defer cancel()
	c, err := m.ConnectNew(addr)
	if err != nil {
		return err
	}
	defer c.MarkDown()
	return c.Ready(ctx)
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
