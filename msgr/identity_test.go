package msgr_test

import (
	"bytes"
	"context"
	"crypto/x509"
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
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv/authtest"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/cephx"
	"github.com/asyncmsgr/asyncmsgr/msgr/msgrtest"
	"github.com/asyncmsgr/asyncmsgr/msgr/mtls"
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

func losslessPeer(auth []msgr.Auth, answer string) msgr.Config {
	return msgr.Config{Auth: auth, Policy: msgr.LosslessPeer, Dispatcher: handler(func(ctx context.Context, m *msgr.Message) error {
		return m.Reply(ctx, &msgr.Message{Front: []byte(answer)})
	})}
}

func mustReach(t *testing.T, c *msgr.Conn, who string) {
	t.Helper()
	answer, err := call(patient(t), c, 1, "")
	require.NoError(t, err)
	require.Equal(t, who, answer)
}

// The claimant is on the same host, and may even have the same credentials.
func TestAPeerCannotTakeTheConnOfAnAddressThatItClaims(t *testing.T) {
	withEachMethod(t, func(t *testing.T, as credentials) {
		for _, claimant := range []string{"osd.3", "osd.2"} {
			for _, senderDialsFirst := range []bool{false, true} {
				sender, rightful := start(t, losslessPeer(as("osd.1"), "sender")), start(t, losslessPeer(as("osd.2"), "rightful"))
				if senderDialsFirst {
					mustReach(t, sender.connect(rightful.addr), "rightful")
				}
				claim := losslessPeer(as(claimant), "claimant")
				claim.Advertise = netip.MustParseAddrPort(rightful.addr)
				mustReach(t, start(t, claim).connect(sender.addr), "sender")

				mustReach(t, sender.connect(rightful.addr), "rightful")
				require.Zero(t, sender.Stats().RemoteResets)
			}
		}
	})
}

func TestWhatWaitsForAnAddressIsNotGivenToAClaimant(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		const absent = "127.0.0.1:6800"
		as, stolen, got := sharedKeyring(t), newInbox(), newInbox()
		sender := startOn(t, stack, "127.0.0.1:0", losslessPeer(as("osd.1"), "sender"))
		require.NoError(t, sender.connect(absent).Send(patient(t), &msgr.Message{Front: []byte("for osd.2")}))
		claim := msgr.Config{Auth: as("osd.3"), Policy: msgr.LosslessPeer, Dispatcher: stolen, Advertise: netip.MustParseAddrPort(absent)}
		mustReach(t, startOn(t, stack, "127.0.0.1:0", claim).connect(sender.addr), "sender")

		startOn(t, stack, absent, msgr.Config{Auth: as("osd.2"), Policy: msgr.LosslessPeer, Dispatcher: got})
		require.Equal(t, "for osd.2", string(got.next(t).Front))
		require.Empty(t, stolen)
	})
}

func TestAPeerThatDialsInIsStillVerifiedAsAServer(t *testing.T) {
	ca := authtest.NewAuthority(t)
	onlyAClient := ca.Config("osd.2", func(c *x509.Certificate) { c.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth} })
	a, b := start(t, losslessPeer(byTLS(t, ca.Config("osd.1")), "a")), start(t, losslessPeer(byTLS(t, onlyAClient), "b"))
	mustReach(t, b.connect(a.addr), "a")
	require.ErrorIs(t, a.connect(b.addr).Ready(patient(t)), mtls.ErrUntrusted)
}

func TestPeersShareOneConnWhicheverDials(t *testing.T) {
	for _, atOnce := range []bool{false, true} {
		inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
			as := sharedKeyring(t)
			a, b := startOn(t, stack, "127.0.0.1:0", losslessPeer(as("osd.1"), "a")), startOn(t, stack, "127.0.0.1:0", losslessPeer(as("osd.2"), "b"))
			if atOnce {
				b.connect(a.addr)
			}
			mustReach(t, a.connect(b.addr), "b")
			mustReach(t, b.connect(a.addr), "a")
			for _, n := range []*node{a, b} {
				require.EqualValues(t, 1, n.Stats().CreatedConns)
				require.True(t, atOnce || n.Stats().Rejected == 0, "a scout is no cause for alarm")
			}
		})
	}
}

func TestConnectWaitsOnlyBrieflyForAPeerThatHangs(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		as := sharedKeyring(t)
		a := startOn(t, stack, "127.0.0.1:0", losslessPeer(as("osd.1"), "a"))
		b := startOn(t, stack, "127.0.0.1:0", losslessPeer([]msgr.Auth{&stuck{Auth: as("osd.2")[0]}}, "b"))
		mustReach(t, b.connect(a.addr), "a")
		began := time.Now()
		own := a.connect(b.addr)
		require.Same(t, own, a.connect(b.addr))
		require.Equal(t, 500*time.Millisecond, time.Since(began))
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

func TestClosingDoesNotWaitForAScoutToAFrozenPeer(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		as, faulty := sharedKeyring(t), msgrtest.NewFaulty(stack, msgrtest.Plan{})
		ours := startOn(t, stack, "127.0.0.1:0", msgr.Config{Auth: as("osd.1"), Policy: msgr.LosslessPeer})
		peer := startOn(t, faulty, "127.0.0.1:0", msgr.Config{Auth: as("osd.2"), Policy: msgr.LosslessPeer})
		require.NoError(t, peer.connect(ours.addr).Ready(patient(t)))
		faulty.Stall()
		defer faulty.Resume()
		go ours.Connect(peer.addr) //nolint:errcheck // It sends the scout.
		synctest.Wait()

		began := time.Now()
		require.NoError(t, ours.Close())
		require.Zero(t, time.Since(began))
	})
}
