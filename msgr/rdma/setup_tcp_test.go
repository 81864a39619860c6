//go:build linux

package rdma

import (
	"encoding/json"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/played"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/shm"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

func TestASocketGetsTheBestThatBothHave(t *testing.T) {
	card := &shm.Provider{}
	for name, c := range map[string]struct {
		client, server rigged
		got, why       string
	}{
		"TwoCards":      {rigged{card: card}, rigged{card: card}, "verbs", ""},
		"NoCardHere":    {rigged{}, rigged{card: card}, "shm", "verbs: no RDMA device"},
		"NoCardThere":   {rigged{card: card}, rigged{}, "shm", "verbs: the peer refuses: no RDMA device"},
		"OnlySHMWanted": {rigged{onSHM, card}, rigged{card: card}, "shm", ""},
		"NothingShared": {
			rigged{Stack{Fallback: true}, nil}, rigged{Stack{Provider: Verbs, Fallback: true}, card},
			"", "verbs: no RDMA device; shm: the peer refuses: its settings do not allow it",
		},
	} {
		t.Run(name, func(t *testing.T) {
			client, server := newNode(t, c.client).connect(newNode(t, c.server))
			for _, p := range []*probe{client, server} {
				assert.Equal(t, c.got, p.describe().Provider)
				assert.Equal(t, c.why, p.describe().Fallback)
				assert.Equal(t, c.got == "", p.describe().Stack == "tcp")
				assert.Equal(t, c.got == "", p.Stats().Fallbacks == 1)
				assert.Equal(t, c.got == "", p.describe().WriteCost == 0)
			}
			client.transfer(server, noise(300<<10))
			server.transfer(client, noise(100))
		})
	}
}

func TestACardThatCarriesNothingIsPassedOver(t *testing.T) {
	deaf := &shm.Provider{Profile: shm.Profile{Deaf: true}}
	client, server := newNode(t, rigged{card: deaf}), newNode(t, rigged{card: deaf})
	client.do(func() { client.setup.(*tcpSetup).probeTime = time.Millisecond })
	near := client.dial(msgr.DialTarget{Addr: server.addr})
	require.NoError(t, testenv.Receive(t, near.outcome))
	far := testenv.Receive(t, server.accepted)
	assert.Equal(t, "shm", far.describe().Provider)
	assert.Equal(t, "verbs: "+errNoData.Error(), far.describe().Fallback)
	near.transfer(far, noise(100))

	alone := newNode(t, rigged{Stack{Provider: Verbs}, deaf})
	err := testenv.Receive(t, alone.dial(msgr.DialTarget{Addr: server.addr, Timeout: 100 * time.Millisecond}).outcome)
	assert.ErrorIs(t, err, os.ErrDeadlineExceeded)
}

func TestRDMAAloneNeverFallsBack(t *testing.T) {
	strict := newNode(t, rigged{Stack{Provider: Verbs}, &shm.Provider{}})
	lenient := newNode(t, rigged{Stack{Fallback: true}, nil})
	assert.ErrorContains(t, strict.failToDial(lenient.addr), "verbs: the peer refuses: no RDMA device")
	assert.ErrorContains(t, lenient.failToDial(strict.addr), "tcp: the peer refuses: its settings do not allow it")
}

func TestBadSettingsAreNamed(t *testing.T) {
	host := newTestHost(t, zerolog.Nop(), chunkpool.Config{})
	for want, stack := range map[string]Stack{
		`unknown provider "roce"`:           {Provider: "roce"},
		`unknown set-up "udp"`:              {Setup: "udp"},
		"only on the verbs provider":        {Setup: SetupCM, Provider: SHM},
		"ChunkSize is 100, and must be":     {ChunkSize: 100},
		"MaxCredits is 1, and must be":      {MaxCredits: 1},
		"MaxPinned is -1":                   {MaxPinned: -1},
		"DSCP is 64":                        {DSCP: 64},
		"GIDIndex is -1":                    {GIDIndex: new(-1)},
		"no RDMA device":                    {Provider: Verbs},
		`Device "mlx5_0" names a card, and`: {Provider: SHM, Device: "mlx5_0"},
	} {
		_, err := rigged{Stack: stack}.Open(host)
		assert.ErrorContains(t, err, want)
	}
}

func TestAListenerSurvivesBadOpenings(t *testing.T) {
	opening := string(record{ours: true}.opening())
	offer := func(m message) string { return string(m.encode()) }
	server := newNode(t, onSHM)
	for want, input := range map[string]string{
		"does not speak RDMA":    "GET / HTTP/1.1\r\n",
		"not an RDMA set-up":     "0000:" + strings.Repeat("z", 60),
		"Ceph, which needs a":    string(record{Endpoint: verbs.Endpoint{QP: 17}}.encode()),
		"claims 65535 bytes":     opening + "\xff\xff",
		"message is malformed":   opening + "\x01\x00{",
		"has carried nothing":    opening + offer(message{Commit: true}),
		"made more than 4 offer": opening + strings.Repeat(offer(message{Provider: SHM}), 5),
	} {
		tcp, err := net.Dial("tcp", server.addr)
		require.NoError(t, err)
		_, err = io.WriteString(tcp, input)
		require.NoError(t, err)
		_, _ = io.Copy(io.Discard, tcp) // A reset is an end too.
		require.NoError(t, tcp.Close())
		assert.Contains(t, server.log.String(), want)
	}
	near, far := server.connect(server) // Both ends are on one loop.
	near.transfer(far, noise(1<<20))
}

func TestSilentSocketsDoNotKeepAClientOut(t *testing.T) {
	server := newNode(t, onSHM)
	var oldest net.Conn
	for i := range maxHandshakes + 50 {
		tcp, err := net.Dial("tcp", server.addr)
		require.NoError(t, err)
		defer tcp.Close()
		_, err = io.WriteString(tcp, "0") // So that its end is not taken for a probe's.
		require.NoError(t, err)
		if i == 0 {
			oldest = tcp
		}
	}
	near, far := newNode(t, onSHM).connect(server)
	near.transfer(far, noise(100))
	_, err := oldest.Read(make([]byte, 1))
	assert.Error(t, err, "the oldest has made way")
}

func TestAReadinessProbeIsHandedUpAndNotLogged(t *testing.T) {
	server := newNode(t, onSHM)
	tcp, err := net.Dial("tcp", server.addr)
	require.NoError(t, err)
	require.NoError(t, tcp.Close())
	assert.Equal(t, io.EOF, testenv.Receive(t, server.accepted).failure())
	assert.Empty(t, server.log.String())
	assert.Zero(t, server.Stats().Fallbacks)
}

func TestOurOwnPauseDoesNotTimeADialOut(t *testing.T) {
	const timeout = time.Second
	stack, card := onCard(t, Stack{}, shm.Profile{})
	client, server := newNode(t, stack), newNode(t, rigged{card: &shm.Provider{}})
	card.Before(func(call played.Call) {
		if call == "QP.Connect" {
			client.do(func() { time.Sleep(timeout + timeout/4) })
		}
	})
	near := client.dial(msgr.DialTarget{Addr: server.addr, Timeout: timeout})
	require.NoError(t, testenv.Receive(t, near.outcome))
	near.transfer(testenv.Receive(t, server.accepted), noise(100))
}

func TestAfterAPoolThatCannotBeMappedPeersCopy(t *testing.T) {
	if !testenv.InChild() {
		testenv.PassInChild(t)
		return
	}
	client, server := newNodeWithPool(t, onSHM, chunkpool.Config{MaxBytes: 512 << 30}), newNode(t, onSHM)
	statm, err := os.ReadFile("/proc/self/statm")
	require.NoError(t, err)
	pages, err := strconv.Atoi(strings.Fields(string(statm))[0])
	require.NoError(t, err)
	limit := uint64(pages*os.Getpagesize() + 2<<30) // Each file of that pool has 4 GiB.
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_AS, &unix.Rlimit{Cur: limit, Max: limit}))
	if _, err := unix.Mmap(-1, 0, 3<<30, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS); err == nil {
		t.Skip("this system ignores the limit on address space")
	}

	near, far := client.connect(server)
	near.send(near.buffer(noise(32 << 10)))
	assert.ErrorContains(t, far.failure(), "ulimit -v")
	assert.ErrorContains(t, near.failure(), "ulimit -v")
	near, far = client.connect(server)
	near.transfer(far, noise(1<<20))
}

func TestAPeerOfAnotherVersionIsToldWhy(t *testing.T) {
	server := newNode(t, onSHM)
	peer, err := net.Dial("tcp", server.addr)
	require.NoError(t, err)
	defer peer.Close()
	offer := offerOf(SHM, localEnd{terms: terms{ChunkSize: 8192}, mtu: 4096})
	_, err = peer.Write(append(record{ours: true}.opening(), offer.encode()...))
	require.NoError(t, err)

	_, err = io.ReadFull(peer, make([]byte, recordSize+2))
	require.NoError(t, err)
	var answer message
	require.NoError(t, json.NewDecoder(peer).Decode(&answer))
	assert.Contains(t, answer.Refusal, "(versions 1 and 2): upgrade the older")

	require.NoError(t, peer.(*net.TCPConn).CloseWrite())
	_, _ = io.Copy(io.Discard, peer)
	assert.Contains(t, server.log.String(), "(versions 1 and 2): upgrade the older")
}

// A lossless conn dials again after any other error.
func TestAListenerOfAnotherVersionIsIncompatible(t *testing.T) {
	for _, answer := range []message{
		offerOf(SHM, localEnd{terms: terms{ChunkSize: 8192}, mtu: 4096}),
		{Refusal: terms{Version: wireVersion + 1}.check().Error()},
	} {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		defer listener.Close()
		near := newNode(t, onSHM).dial(msgr.DialTarget{Addr: listener.Addr().String()})
		peer, err := listener.Accept()
		require.NoError(t, err)
		defer peer.Close()
		_, err = peer.Write(append(record{ours: true}.encode(), answer.encode()...))
		require.NoError(t, err)
		err = testenv.Receive(t, near.outcome)
		assert.ErrorIs(t, err, msgr.ErrIncompatible)
		assert.ErrorContains(t, err, "upgrade the older")
	}
}

func TestTheRecordIsCephs(t *testing.T) {
	const text = "0000:00000011:00abcdef:00000000:00000000000000000000ffff0a000001"
	want := record{Endpoint: verbs.Endpoint{QP: 0x11, PSN: 0xabcdef, GID: verbs.GID{10: 0xff, 11: 0xff, 12: 10, 15: 1}}}
	got, err := parseRecord([]byte(text))
	require.NoError(t, err)
	assert.Equal(t, want, got)
	assert.Equal(t, text+"\x00", string(want.opening()))
}

func FuzzRecord(f *testing.F) {
	f.Add(record{ours: true, peerQP: 5}.encode()[:recordText])
	f.Fuzz(func(t *testing.T, text []byte) {
		if r, err := parseRecord(text); err == nil {
			require.Equal(t, text, r.encode()[:recordText])
			require.True(t, mayStartRecord(text[:recordStart]))
		}
	})
}

func FuzzMessage(f *testing.F) {
	f.Add([]byte(`{"provider":"shm","terms":{"chunk_size":1024},"why":"\u001b[2J\n","refusal":"` + strings.Repeat("<", 5000) + `"}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		if m, err := parseMessage(body); err == nil {
			require.False(t, strings.ContainsFunc(m.Why+m.Refusal, unicode.IsControl))
			require.LessOrEqual(t, len(message{Why: m.Why, Refusal: m.Refusal}.encode()), maxMessage)
		}
	})
}

func FuzzHeader(f *testing.F) {
	f.Add([]byte{byte(kindBytes), flagRecall, 1, 0, 2, 0, 3, 0, 'x'})
	f.Add(append([]byte{byte(kindRun), 0}, noise(runHeaderSize-2)...))
	f.Fuzz(func(t *testing.T, send []byte) {
		var h header
		if h.parse(send) == nil {
			again := make([]byte, h.kind.headerSize())
			h.put(again)
			require.Equal(t, send[:len(again)], again)
		}
	})
}
