package msgr_test

import (
	"errors"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

func TestConnectToRefusesAnotherTypeOfPeer(t *testing.T) {
	got := newInbox()
	server := start(t, msgr.Config{Name: msgr.Mon(0), Policy: msgr.StatefulServer, Dispatcher: got})
	for _, policy := range []msgr.Policy{msgr.LossyClient, msgr.LosslessClient} {
		client := start(t, msgr.Config{Policy: policy})
		wrong, err := client.ConnectTo(msgr.EntityOSD, server.addr)
		require.NoError(t, err)
		_, err = call(patient(t), wrong, 0, "for an OSD")
		require.ErrorIs(t, err, msgr.ErrIncompatible)
		require.ErrorContains(t, err, "of type mon, not osd")
		require.NoError(t, wrong.Wait(patient(t)))

		right, err := client.ConnectTo(msgr.EntityMon, server.addr)
		require.NoError(t, err)
		require.NoError(t, right.Ready(patient(t)))
		require.Same(t, right, client.connect(server.addr))
		_, err = client.ConnectTo(msgr.EntityOSD, server.addr)
		require.ErrorIs(t, err, msgr.ErrIncompatible)
		require.NoError(t, right.Err())
	}
	require.Empty(t, got)
}

func TestLinuxIsNeverPinged(t *testing.T) {
	accepted := make(chan *msgr.Conn, 1)
	server := start(t, msgr.Config{OnEvent: func(e msgr.Event) {
		if e.Kind == msgr.EventAccepted {
			accepted <- e.Conn
		}
	}})
	target := wire.Addr{Type: wire.AddrMsgr2, Endpoint: netip.MustParseAddrPort(server.addr)}
	dialRaw(t, server.addr, banner, control(&wire.Hello{Type: wire.EntityClient, Peer: target}),
		control(&wire.AuthRequest{Method: 1, Modes: []wire.Mode{wire.ModeCRC}}), control(&wire.AuthSignature{}),
		control(&wire.ClientIdent{Target: target, Ident: wire.Ident{Addrs: []wire.Addr{{Type: wire.AddrAny}}, Supported: 0x2f018fb87aa4aafe}}))
	_, err := testenv.Receive(t, accepted).Ping(patient(t))
	require.ErrorIs(t, err, errors.ErrUnsupported)
}
