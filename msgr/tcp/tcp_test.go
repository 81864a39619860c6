package tcp

import (
	"fmt"
	"io"
	"net/netip"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

func TestBadSettingsAreNamed(t *testing.T) {
	for cause, stack := range map[string]Stack{"DSCP 64": {DSCP: 64}, "-1 bytes": {ReceiveBuffer: -1}, "keep-alive of 10h": {KeepAlive: 10 * time.Hour}} {
		_, err := stack.Open(msgr.Host{})
		assert.ErrorContains(t, err, cause)
	}
}

func TestBadTargetsAreNamed(t *testing.T) {
	bothForms(t, func(t *testing.T, stack Stack) {
		r := newRig(t, stack, "127.0.0.1:0")
		for cause, to := range map[string]msgr.DialTarget{
			"missing port":         {Addr: "localhost"},
			`port "http"`:          {Addr: "localhost:http"},
			"no such host":         {Addr: "not a name:1"},
			"family of the source": {Addr: r.addr.String(), Source: netip.IPv6Loopback()},
		} {
			_, err := r.dial(to)
			assert.ErrorContains(t, err, cause)
		}
	})
}

// ipv4Chooser remembers its choice.
type ipv4Chooser struct{ chosen netip.AddrPort }

func (c *ipv4Chooser) Choose(addrs []netip.AddrPort) netip.AddrPort {
	for _, addr := range addrs {
		if addr.Addr().Is4() {
			c.chosen = addr
		}
	}
	return c.chosen
}

func TestADialTakesItsTargetsHints(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("skipped: it needs a second loopback address")
	}
	bothForms(t, func(t *testing.T, stack Stack) {
		r := newRig(t, stack, "127.0.0.1:0")
		preferred, chooser := netip.MustParseAddr("127.0.0.9"), &ipv4Chooser{}
		s, err := r.dial(msgr.DialTarget{Addr: fmt.Sprint("localhost:", r.addr.Port()), PreferredSource: preferred, Chooser: chooser})
		require.NoError(t, err)
		assert.Equal(t, preferred, s.Info().Local.Addr())
		assert.Equal(t, chooser.chosen, s.Info().Remote)
	})
}

func TestWildcardListenerIsReachedByItsOwnAddress(t *testing.T) {
	bothForms(t, func(t *testing.T, stack Stack) {
		r := newRig(t, stack, ":0")
		_, err := r.dial(msgr.DialTarget{Addr: r.addr.String()})
		require.NoError(t, err)
		assert.Equal(t, fmt.Sprintf("127.0.0.1:%d", r.addr.Port()), testenv.Receive(t, r.accepted).Info().Local.String())
	})
}

// A plain close would answer the unread input with a reset, and lose the output.
func TestCloseDeliversToALateReader(t *testing.T) {
	bothForms(t, func(t *testing.T, stack Stack) {
		r := newRig(t, stack, "127.0.0.1:0")
		peer, s := r.plainPeer()
		_, err := peer.Write([]byte("never read"))
		require.NoError(t, err)
		taken := r.fill(s)
		r.do(s.Close)

		n, err := io.Copy(io.Discard, peer)
		require.NoError(t, err)
		assert.EqualValues(t, taken, n)
	})
}

// The kernel delivers only what it was given. Its peer must not take that for the whole.
func TestAPortableStreamThatIsCutShortNeverSeemsWhole(t *testing.T) {
	r := newRig(t, Stack{Portable: true, SendBuffer: 16 << 10}, "127.0.0.1:0")
	peer, s := r.plainPeer()
	require.NoError(t, peer.SetReadBuffer(64<<10))
	taken := r.fill(s)
	r.do(s.Close)
	require.NoError(t, r.network.Close(), "it must not wait for the peer to read")

	n, err := io.Copy(io.Discard, peer)
	assert.Less(t, int(n), taken)
	assert.Error(t, err)
}

func TestAPortableSocketBuffersLittle(t *testing.T) {
	const small = 16 << 10
	r := newRig(t, Stack{Portable: true, SendBuffer: small, ReceiveBuffer: small}, "127.0.0.1:0")
	s, err := r.dial(msgr.DialTarget{Addr: r.addr.String()})
	require.NoError(t, err)
	assert.Less(t, r.fill(s), 1<<20, "both ends, and the kernel's buffers")
}

func TestPortableLoopsAloneChooseThePortableStack(t *testing.T) {
	config := msgr.Config{Loop: eventloop.Config{Portable: true}}
	m, err := msgr.New(Stack{}, config)
	require.NoError(t, err)
	defer m.Close()
	addr, err := m.Listen("127.0.0.1:0")
	require.NoError(t, err)
	c, err := m.ConnectNew(addr.String())
	require.NoError(t, err)
	_, err = c.Ping(t.Context())
	assert.NoError(t, err)
}
