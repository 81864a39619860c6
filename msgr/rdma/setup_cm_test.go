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
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// padded is an offer as rdma_cm delivers it.
func padded(private []byte, reads int) verbs.CMOffer {
	return verbs.CMOffer{Private: append(private, make([]byte, 40)...), Reads: reads}
}

func TestParseHello(t *testing.T) {
	ours := hello{terms: terms{ChunkSize: 8192, Reads: 4}, mtu: 1024}
	peer, err := parseHello(padded(append(ours.encode(), "from a later version"...), 4))
	assert.NoError(t, err)
	assert.Equal(t, ours, peer)

	peer, err = parseHello(padded(nil, 0))
	assert.NoError(t, err)
	assert.True(t, peer.ceph)

	for want, private := range map[string][]byte{
		`not a messenger: its private data is "\x01nvme"`: []byte("\x01nvme"),
		"out of range":          hello{terms: terms{ChunkSize: 1}}.encode(),
		"MTU, 1500, is not one": hello{terms: ours.terms, mtu: 1500}.encode(),
	} {
		_, err = parseHello(padded(private, 4))
		assert.ErrorContains(t, err, want)
	}
}

func TestTheREADDepthIsTheHellosWhateverTheKernelSays(t *testing.T) {
	for said, kernels := range map[int]int{4: 0, 0: 4} {
		peer, err := parseHello(padded(hello{terms: terms{ChunkSize: 8192, Reads: said}}.encode(), kernels))
		require.NoError(t, err)
		assert.Equal(t, said, peer.Reads)
	}
}

func TestBothEndsTakeTheSmallerMTU(t *testing.T) {
	jumbo, plain := hello{terms: terms{Reads: 4}, mtu: 4096}, hello{terms: terms{Reads: 2}, mtu: 1024}
	for _, ends := range [][2]hello{{jumbo, plain}, {plain, jumbo}} {
		mtu, reads := agree(ends[0], ends[1])
		assert.Equal(t, []int{1024, 2}, []int{mtu, reads})
	}
}

func TestAHelloOfTheChunkSizeAloneLeavesTheRestToTheKernel(t *testing.T) {
	const short = "amsg\x00\x20\x00\x00"
	ours := hello{terms: terms{ChunkSize: 8192, Reads: 4}, mtu: 1024}
	assert.Equal(t, short, string(ours.encode()[:shortHello]), "all that such a peer reads")
	for _, offer := range []verbs.CMOffer{padded([]byte(short), 3), {Private: []byte(short), Reads: 3}} {
		peer, err := parseHello(offer)
		require.NoError(t, err)
		mtu, reads := agree(ours, peer)
		assert.Equal(t, []int{8192, 0, 3}, []int{peer.ChunkSize, mtu, reads})
	}
}

func FuzzPrivateData(f *testing.F) {
	for _, seed := range [][]byte{nil, []byte(helloMark), hello{terms: terms{ChunkSize: 8192}, mtu: 256}.encode(), rejection(errors.New("no\x1b"))} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, private []byte) {
		if peer, err := parseHello(verbs.CMOffer{Private: private}); err == nil && !peer.ceph {
			require.Equal(t, peer.encode()[:shortHello], private[:shortHello])
			again, err := parseHello(verbs.CMOffer{Private: peer.encode()})
			require.NoError(t, err)
			require.Equal(t, peer, again)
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
