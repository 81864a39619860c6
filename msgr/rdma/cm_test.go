package rdma

import (
	"context"
	"errors"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"unicode"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv/softroce"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

func TestParseOffer(t *testing.T) {
	padded := func(private []byte) verbs.CMOffer {
		return verbs.CMOffer{Private: append(private, make([]byte, 40)...), Reads: 4}
	}
	peer, ceph, err := parseOffer(padded(append(hello(8192), "from a later version"...)))
	assert.NoError(t, err)
	assert.False(t, ceph)
	assert.Equal(t, terms{ChunkSize: 8192, Reads: 4}, peer)

	_, ceph, err = parseOffer(padded(nil))
	assert.NoError(t, err)
	assert.True(t, ceph)

	_, _, err = parseOffer(padded([]byte("\x01nvme")))
	assert.ErrorContains(t, err, `not a messenger: its private data is "\x01nvme"`)
	_, _, err = parseOffer(padded(hello(1)))
	assert.ErrorContains(t, err, "out of range")
}

func FuzzPrivateData(f *testing.F) {
	for _, seed := range [][]byte{nil, []byte(helloMark), hello(8192), rejection(errors.New("no\x1b"))} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, private []byte) {
		if peer, ceph, err := parseOffer(verbs.CMOffer{Private: private}); err == nil && !ceph {
			require.Equal(t, hello(peer.ChunkSize), private[:8])
		}
		why, _ := parseRejection(private)
		require.False(t, strings.ContainsFunc(why, unicode.IsControl))
	})
}

func TestGuestCMAddresses(t *testing.T) {
	first, second := softroce.Devices(t)
	testenv.NoLeaks(t)
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	open := func(device string) *msgr.Messenger {
		m, err := msgr.New(Stack{Setup: SetupCM, Device: device}, msgr.Config{})
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, m.Close()) })
		return m
	}
	dial := func(from *msgr.Messenger, host netip.Addr, port uint16) (string, error) {
		conn, err := from.ConnectNew(netip.AddrPortFrom(host, port).String())
		require.NoError(t, err)
		err = conn.Ready(ctx)
		return conn.Stats().Socket.Device, err
	}
	client, server := open(""), open("")

	everywhere, err := server.Listen(":0")
	require.NoError(t, err)
	for _, d := range []softroce.Device{first, second} {
		device, err := dial(client, d.Addr, everywhere.Port())
		assert.NoError(t, err)
		assert.Equal(t, d.Name, device)
	}
	_, err = client.Listen(everywhere.String())
	assert.ErrorIs(t, err, syscall.EADDRINUSE)

	choosy, err := open(first.Name).Listen("0.0.0.0:0")
	require.NoError(t, err)
	_, err = dial(client, second.Addr, choosy.Port())
	assert.ErrorContains(t, err, "the peer refuses: 198.51.100.1 is on rxe1 port 1, which the stack's settings do not allow")

	_, err = dial(client, first.Addr, 1)
	assert.ErrorContains(t, err, "is the listener using the rdma_cm set-up too?")
}
