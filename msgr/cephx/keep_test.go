package cephx

import (
	"context"
	"errors"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/msgrtest"
)

// A fakeMonitor gives out tickets that last an hour, on synctest's clock.
type fakeMonitor struct {
	auth    *Auth
	down    atomic.Bool
	fetches atomic.Int64
}

var errDown = errors.New("the monitor is down")

func (m *fakeMonitor) fetch(context.Context) error {
	if m.fetches.Add(1); m.down.Load() {
		return errDown
	}
	m.auth.tickets.replace(m.auth.tickets.current(), ticketsFor(time.Hour))
	return nil
}

func withKeeper(t *testing.T, test func(*testing.T, *fakeMonitor)) {
	synctest.Test(t, func(t *testing.T) {
		m := &fakeMonitor{}
		m.auth, _ = newPair(t)
		stop, err := m.auth.tickets.keep(t.Context(), m.fetch)
		require.NoError(t, err)
		defer stop()
		test(t, m)
	})
}

func TestTicketsAreRenewedBeforeTheyExpire(t *testing.T) {
	withKeeper(t, func(t *testing.T, m *fakeMonitor) {
		for range 5*60 + 1 {
			time.Sleep(time.Minute)
			_, _, ok := m.auth.tickets.valid(serviceOSD)
			require.True(t, ok)
		}
		require.EqualValues(t, 11, m.fetches.Load(), "the first, and one each half hour")
		_, err := m.auth.tickets.keep(t.Context(), m.fetch)
		require.ErrorContains(t, err, "already running")
	})
}

func TestDialWaitsForTicketsWhileRenewalBacksOff(t *testing.T) {
	withKeeper(t, func(t *testing.T, m *fakeMonitor) {
		m.down.Store(true)
		time.Sleep(61 * time.Minute)
		require.InDelta(t, 31*time.Minute/(maxRenewalGap*5/4), m.fetches.Load(), 15)

		brief, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := m.auth.Client(brief, cephOSD)
		require.ErrorIs(t, err, ErrNoTicket)
		require.ErrorIs(t, err, errDown)

		m.down.Store(false)
		_, err = m.auth.Client(t.Context(), cephOSD)
		require.NoError(t, err)
	})
}

func TestRefusedTicketIsRenewedButNotOncePerRefusal(t *testing.T) {
	withKeeper(t, func(t *testing.T, m *fakeMonitor) {
		for range 1000 {
			c, err := m.auth.Client(t.Context(), cephOSD)
			require.NoError(t, err)
			c.Close(syscall.EACCES)
			time.Sleep(10 * time.Millisecond)
		}
		require.InDelta(t, 10*time.Second/(minRenewalGap*5/4), m.fetches.Load(), 6)
	})
}

func TestKeepTicketsSaysWhyEachMonitorFailed(t *testing.T) {
	client, server := newPair(t)
	network := msgrtest.NewMemory()
	start := func(auth msgr.Auth) *msgr.Messenger {
		m, err := msgr.New(network, msgr.Config{Auth: []msgr.Auth{auth}})
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, m.Close()) })
		return m
	}
	ours, err := start(server).Listen("127.0.0.1:6800")
	require.NoError(t, err)

	m := start(client)
	_, err = client.KeepTickets(t.Context(), m, "127.0.0.1; [v2:"+ours.String()+"/0,v1:127.0.0.1:6789/0]")
	require.ErrorIs(t, err, syscall.ECONNREFUSED)
	require.ErrorContains(t, err, "127.0.0.1:6800: it gave no tickets")
	require.ErrorContains(t, err, "from 127.0.0.1:3300: ")
	_, err = client.KeepTickets(t.Context(), m, "a,b:c")
	require.ErrorContains(t, err, `address "b:c"`)
	_, err = client.KeepTickets(t.Context(), m)
	require.ErrorContains(t, err, "needs the address of a monitor")
}
