package msgr_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv/authtest"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/cephx"
	"github.com/asyncmsgr/asyncmsgr/msgr/mtls"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

// A mask is an Auth whose credentials can be changed between sockets.
type mask struct {
	msgr.Auth
	worn atomic.Pointer[msgr.Auth]
}

func newMask(auth []msgr.Auth) *mask {
	m := &mask{Auth: auth[0]}
	m.wear(auth)
	return m
}

func (m *mask) wear(auth []msgr.Auth) { m.worn.Store(&auth[0]) }

func (m *mask) Client(ctx context.Context, peer msgr.AuthPeer) (msgr.ClientAuth, error) {
	return (*m.worn.Load()).Client(ctx, peer)
}

func (m *mask) Server(ctx context.Context, peer msgr.AuthPeer) (msgr.ServerAuth, error) {
	return (*m.worn.Load()).Server(ctx, peer)
}

// The client has the session's cookies and address, and only its name has changed.
func TestAnotherIdentityCannotResumeASession(t *testing.T) {
	withEachMethod(t, func(t *testing.T, as credentials) {
		server := start(t, msgr.Config{Auth: as("osd.1"), Policy: msgr.StatefulServer, Dispatcher: echo})
		tap, got, disguise := startWiretap(t, server.addr), newInbox(), newMask(as("client.a"))
		client := start(t, msgr.Config{Auth: []msgr.Auth{disguise}, Policy: msgr.LosslessClient, Dispatcher: got})
		c := client.connect(tap.addr)
		mustEcho(t, c, "as a")
		original := server.await(msgr.EventAccepted).Conn

		disguise.wear(as("client.a")) // With mutual TLS, this is a renewed certificate.
		tap.cut()
		mustEcho(t, c, "still as a")
		require.True(t, server.await(msgr.EventAccepted).Resumed)

		disguise.wear(as("client.b"))
		tap.cut()
		require.NoError(t, original.Send(patient(t), &msgr.Message{Front: []byte("for a only")}))
		client.await(msgr.EventRemoteReset)
		mustEcho(t, c, "as b")
		other := server.await(msgr.EventAccepted)
		require.False(t, other.Resumed)
		require.Equal(t, "client.b", other.Conn.Peer().Identity)
		require.Equal(t, "client.a", original.Peer().Identity)
		require.Positive(t, original.Stats().SendQueue.Messages, "the message still waits for a")
		require.Empty(t, got)
	})
}

func TestASessionIsNotResumedWithAnotherServer(t *testing.T) {
	withEachMethod(t, func(t *testing.T, as credentials) {
		got, disguise := newInbox(), newMask(as("osd.1"))
		tap := startWiretap(t, start(t, msgr.Config{Auth: []msgr.Auth{disguise}, Policy: msgr.StatefulServer, Dispatcher: got}).addr)
		client := start(t, msgr.Config{Auth: as("client.a"), Policy: msgr.LosslessClient, MaxBackoff: 50 * time.Millisecond})
		c := client.connect(tap.addr)
		require.NoError(t, c.Ready(patient(t)))

		disguise.wear(as("osd.2"))
		tap.cut()
		require.NoError(t, c.Send(patient(t), &msgr.Message{Front: []byte("for osd.1")}))
		require.ErrorContains(t, client.await(msgr.EventRefused).Err, `now answers as "osd.2"`)
		require.Empty(t, got)

		disguise.wear(as("osd.1"))
		require.Equal(t, "for osd.1", string(got.next(t).Front))
	})
}

// weakenings are the ways in which a peer can come back with less than mutual TLS in secure mode.
func weakenings(t *testing.T, test func(t *testing.T, stack msgr.Stack, lenient, strong, weak msgr.Config)) {
	for i, name := range []string{"crc mode", "a later method", "no method"} {
		t.Run(name, func(t *testing.T) {
			inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
				ca, keyed := authtest.NewAuthority(t), sharedKeyring(t)
				certified := byTLS(t, ca.Config("osd.2"))
				all := slices.Concat(byTLS(t, ca.Config("osd.1")), keyed("osd.1"), []msgr.Auth{msgr.AuthNone()})
				weak := []msgr.Config{{Auth: certified, Mode: msgr.ModeCRC}, {Auth: keyed("osd.2")}, {}}
				test(t, stack, msgr.Config{Auth: all, Mode: msgr.ModePreferSecure}, msgr.Config{Auth: certified}, weak[i])
			})
		})
	}
}

func TestADiallerNeverReopensWeaker(t *testing.T) {
	weakenings(t, func(t *testing.T, stack msgr.Stack, lenient, strong, weak msgr.Config) {
		got := newInbox()
		lenient.Policy, strong.Policy, weak.Policy, weak.Dispatcher = msgr.LosslessClient, msgr.StatefulServer, msgr.StatefulServer, got
		client, server := startOn(t, stack, "", lenient), startOn(t, stack, "127.0.0.1:0", strong)
		c := client.connect(server.addr)
		require.NoError(t, c.Ready(patient(t)))
		require.NoError(t, server.Close())
		client.await(msgr.EventInterrupted)
		require.NoError(t, c.Send(patient(t), &msgr.Message{Front: []byte("secret")}))

		startOn(t, stack, server.addr, weak)
		reset := client.await(msgr.EventReset)
		require.ErrorIs(t, reset.Err, msgr.ErrRemoteReset)
		require.ErrorContains(t, reset.Err, "it had mtls in secure mode")
		require.Len(t, reset.Unacked, 1)
		require.True(t, c.Peer().Secure)
		require.Empty(t, got)
	})
}

func TestAnAcceptorNeverReopensWeaker(t *testing.T) {
	weakenings(t, func(t *testing.T, stack msgr.Stack, lenient, strong, weak msgr.Config) {
		lenient.Policy, lenient.Dispatcher, strong.Policy, weak.Policy = msgr.StatefulServer, echo, msgr.LosslessClient, msgr.LosslessClient
		server, client := startOn(t, stack, "127.0.0.1:0", lenient), startOn(t, stack, "127.0.0.1:0", strong)
		mustEcho(t, client.connect(server.addr), "at first")
		first := server.await(msgr.EventAccepted).Conn
		require.NoError(t, client.Close())

		mustEcho(t, startOn(t, stack, client.addr, weak).connect(server.addr), "after a restart")
		require.NotSame(t, first, server.await(msgr.EventAccepted).Conn)
		require.Equal(t, mtls.Method, first.Peer().Auth)
		require.True(t, first.Peer().Secure)
	})
}

func TestAPeerCannotTakeTheConnOfAnAddressThatItClaims(t *testing.T) {
	withEachMethod(t, func(t *testing.T, as credentials) {
		peer := func(name string) msgr.Config {
			return msgr.Config{Auth: as(name), Policy: msgr.LosslessPeer, Dispatcher: echo}
		}
		sender, rightful := start(t, peer("osd.1")), start(t, peer("osd.2"))
		claim := peer("osd.3")
		claim.Advertise, claim.Source = netip.MustParseAddrPort(rightful.addr), netip.MustParseAddr("127.0.0.3")
		mustEcho(t, startOn(t, tcp.Stack{}, "127.0.0.3:0", claim).connect(sender.addr), "I was first")

		c := sender.connect(rightful.addr)
		mustEcho(t, c, "for osd.2")
		require.Equal(t, "osd.2", c.Peer().Identity)
	})
}

func TestPeersShareOneConnWhicheverDials(t *testing.T) {
	withEachMethod(t, func(t *testing.T, as credentials) {
		a := start(t, msgr.Config{Auth: as("osd.1"), Policy: msgr.LosslessPeer, Dispatcher: echo})
		b := start(t, msgr.Config{Auth: as("osd.2"), Policy: msgr.LosslessPeer, Dispatcher: echo})
		mustEcho(t, a.connect(b.addr), "there")
		mustEcho(t, b.connect(a.addr), "and back")
		require.EqualValues(t, 1, b.Stats().CreatedConns)
	})
}

func TestKeysRotateUnderALosslessSessionAndAreNeverLogged(t *testing.T) {
	var log logBuffer
	logger := zerolog.New(&log).Level(zerolog.TraceLevel)
	old, next := cephx.GenerateKey(), cephx.GenerateKey()
	dir := t.TempDir()
	write := func(file string, entry cephx.Entry) {
		text, err := cephx.Keyring{"client.a": entry}.Encode()
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(dir, "new"), text, 0o600))
		require.NoError(t, os.Rename(filepath.Join(dir, "new"), filepath.Join(dir, file)))
	}
	follow := func(name string, policy msgr.Policy) *node {
		write(name, cephx.Entry{Key: old})
		keys, err := cephx.FollowKeyring(filepath.Join(dir, name), logger)
		require.NoError(t, err)
		return start(t, msgr.Config{Auth: byCephx(t, name, keys), Policy: policy, Dispatcher: echo, Logger: logger, MaxBackoff: 50 * time.Millisecond})
	}
	server, client := follow("osd.1", msgr.StatefulServer), follow("client.a", msgr.LosslessClient)
	tap := startWiretap(t, server.addr)
	c := client.connect(tap.addr)
	for _, step := range []func(){
		func() {},
		func() { write("osd.1", cephx.Entry{Key: old, PendingKey: next}) },
		func() { write("client.a", cephx.Entry{Key: next}) },
		func() { write("osd.1", cephx.Entry{Key: next}) },
		func() { require.NoError(t, os.WriteFile(filepath.Join(dir, "osd.1"), []byte(next.Reveal()), 0o600)) },
	} {
		step()
		tap.cut()
		mustEcho(t, c, "hello")
	}
	require.Zero(t, server.Stats().RemoteResets)

	write("client.a", cephx.Entry{Key: old})
	tap.cut()
	require.ErrorIs(t, client.await(msgr.EventRefused).Err, syscall.EACCES, "a reconnect authenticates again")
	write("client.a", cephx.Entry{Key: next})
	mustEcho(t, c, "back")
	require.Zero(t, c.Stats().RemoteResets)

	eventually(t, func() bool { return len(log.matching("wrong key")) > 0 })
	stats, err := json.Marshal([]any{server.Stats(), c.Stats()})
	require.NoError(t, err)
	said := strings.Join(log.matching(""), "") + string(stats) + string(bytes.Join(tap.recordings(), nil))
	for _, key := range []cephx.Key{old, next} {
		raw, err := base64.StdEncoding.DecodeString(key.Reveal())
		require.NoError(t, err)
		secret := raw[len(raw)-16:]
		for _, spelling := range []string{key.Reveal()[16:36], string(secret), hex.EncodeToString(secret), fmt.Sprintf("%d", secret)} {
			require.NotContains(t, said, spelling)
		}
	}
}
