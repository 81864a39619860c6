//go:build linux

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
)

// padded is private data as rdma_cm delivers it.
func padded(private []byte) []byte { return append(private, make([]byte, 40)...) }

var sampleHello = hello{terms: terms{Version: wireVersion, ChunkSize: 8192, Reads: 4}, mtu: 1024}

func TestParseHello(t *testing.T) {
	peer, err := parseHello(padded(sampleHello.encode()))
	assert.NoError(t, err)
	assert.Equal(t, sampleHello, peer)

	peer, err = parseHello(padded(nil))
	assert.NoError(t, err)
	assert.True(t, peer.ceph)

	for want, private := range map[string][]byte{
		`not a messenger: its private data is "\x01nvme"`: []byte("\x01nvme"),
		"out of range":                hello{terms: terms{Version: wireVersion, ChunkSize: 1}}.encode(),
		"MTU, 1500, is not one":       hello{terms: sampleHello.terms, mtu: 1500}.encode(),
		"(versions 1 and 2): upgrade": []byte("amsg\x00\x20\x00\x00"),
	} {
		_, err = parseHello(padded(private))
		assert.ErrorContains(t, err, want)
	}
}

func TestBothEndsTakeTheSmallerMTU(t *testing.T) {
	jumbo, plain := hello{terms: terms{Reads: 4}, mtu: 4096}, hello{terms: terms{Reads: 2}, mtu: 1024}
	for _, ends := range [][2]hello{{jumbo, plain}, {plain, jumbo}} {
		mtu, reads := agree(ends[0], ends[1])
		assert.Equal(t, []int{1024, 2}, []int{mtu, reads})
	}
}

func FuzzPrivateData(f *testing.F) {
	for _, seed := range [][]byte{nil, []byte(helloMark), sampleHello.encode(), rejection(errors.New("no\x1b"))} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, private []byte) {
		if peer, err := parseHello(private); err == nil && !peer.ceph {
			require.Equal(t, private[:helloSize], peer.encode())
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
		m, err := msgr.New(Stack{Setup: SetupCM, Device: device}, msgr.Config{Insecure: true})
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
