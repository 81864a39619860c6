package msgr_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/errno"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv/authtest"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/cephx"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
	"github.com/asyncmsgr/asyncmsgr/msgr/msgrtest"
	"github.com/asyncmsgr/asyncmsgr/msgr/mtls"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

// credentials gives the Config.Auth of a name. All of them trust each other.
type credentials func(name string) []msgr.Auth

func byCephx(t testing.TB, name string, keys cephx.Keys) []msgr.Auth {
	auth, err := cephx.New(name, keys)
	require.NoError(t, err)
	return []msgr.Auth{auth}
}

func byTLS(t testing.TB, config *tls.Config) []msgr.Auth {
	auth, err := mtls.New(config)
	require.NoError(t, err)
	return []msgr.Auth{auth}
}

func keyringOf(names ...string) cephx.Keyring {
	keys := cephx.Keyring{}
	for _, name := range names {
		keys[name] = cephx.Entry{Key: cephx.GenerateKey()}
	}
	return keys
}

func sharedKeyring(t testing.TB) credentials {
	keys := keyringOf("client.a", "client.b", "osd.1", "osd.2", "osd.3", "mon.a")
	return func(name string) []msgr.Auth { return byCephx(t, name, keys) }
}

func withEachMethod(t *testing.T, test func(t *testing.T, as credentials)) {
	t.Run("cephx", func(t *testing.T) {
		testenv.NoLeaks(t)
		test(t, sharedKeyring(t))
	})
	t.Run("mtls", func(t *testing.T) {
		testenv.NoLeaks(t)
		ca := authtest.NewAuthority(t)
		test(t, func(name string) []msgr.Auth { return byTLS(t, ca.Config(name)) })
	})
}

// refusal has a client send to a server that will not hear it, and returns why,
// as each end sees it.
func refusal(t *testing.T, client, server msgr.Config) (atClient, atServer error) {
	t.Helper()
	got := newInbox()
	server.Dispatcher = got
	s, causes := startWatched(t, server)
	_, atClient = call(patient(t), start(t, client).connect(s.addr), 1, "let me in")
	require.ErrorIs(t, atClient, msgr.ErrAuth)
	atServer = testenv.Receive(t, causes)
	require.Empty(t, got)
	require.Zero(t, s.Stats().CreatedConns)
	return atClient, atServer
}

func TestEachEndLearnsTheOthersVerifiedName(t *testing.T) {
	withEachMethod(t, func(t *testing.T, as credentials) {
		whoAmI := msgr.DispatcherFunc(func(ctx context.Context, m *msgr.Message) error {
			return m.Reply(ctx, &msgr.Message{Front: []byte(m.Conn().Peer().Identity)})
		})
		server := start(t, msgr.Config{Auth: as("osd.1"), Dispatcher: whoAmI})
		c := start(t, msgr.Config{Auth: as("client.a"), Name: msgr.Client(9)}).connect(server.addr)
		name, err := call(patient(t), c, 1, "")
		require.NoError(t, err)
		require.Equal(t, "client.a", name, "whatever it calls itself")
		require.Equal(t, "osd.1", c.Peer().Identity)
		require.True(t, c.Peer().Secure, "the default")
	})
}

func TestAPeerShowsWhatItsMethodProved(t *testing.T) {
	ca, keys := authtest.NewAuthority(t), keyringOf("client.a")
	caps := map[string]string{"osd": "allow r"}
	keys["client.a"] = cephx.Entry{Key: keys["client.a"].Key, Caps: caps}
	shown := make(chan msgr.Peer, 1)
	server := start(t, msgr.Config{
		Auth:      append(byTLS(t, ca.Config("osd.1")), byCephx(t, "osd.1", keys)...),
		Authorize: func(p msgr.Peer) error { shown <- p; return nil },
	})
	rootOf := func(p msgr.Peer) []byte {
		state, ok := mtls.ConnectionState(p)
		require.True(t, ok)
		require.Equal(t, p.Identity, state.VerifiedChains[0][0].Subject.CommonName)
		return state.VerifiedChains[0][1].Raw
	}

	c := start(t, msgr.Config{Auth: byTLS(t, ca.Config("client.a"))}).connect(server.addr)
	require.NoError(t, c.Ready(patient(t)))
	for _, p := range []msgr.Peer{c.Peer(), testenv.Receive(t, shown), server.await(msgr.EventAccepted).Conn.Peer()} {
		require.Equal(t, ca.Root.Leaf.Raw, rootOf(p))
		require.Nil(t, cephx.Caps(p))
	}

	start(t, msgr.Config{Auth: byCephx(t, "client.a", keys)}).connect(server.addr)
	for _, p := range []msgr.Peer{testenv.Receive(t, shown), server.await(msgr.EventAccepted).Conn.Peer()} {
		require.Equal(t, caps, cephx.Caps(p))
		_, ok := mtls.ConnectionState(p)
		require.False(t, ok)
	}
}

func TestBadCredentialsAreRefusedEachWithItsOwnError(t *testing.T) {
	testenv.NoLeaks(t)
	keyed, ca := byCephx(t, "osd.1", keyringOf("client.a")), authtest.NewAuthority(t)
	certified := byTLS(t, ca.Config("osd.1"))
	stranger := authtest.NewAuthority(t).Config("client.a")
	stranger.RootCAs = ca.Pool
	bare := ca.Delegate("sub").Config("client.a")
	bare.Certificates[0].Certificate = bare.Certificates[0].Certificate[:1]
	for says, test := range map[string]struct {
		client, server []msgr.Auth
		cause          error
		told           syscall.Errno
	}{
		"our key or name is not valid": {byCephx(t, "client.a", keyringOf("client.a")), keyed, cephx.ErrWrongKey, syscall.EACCES},
		"name is not valid there":      {byCephx(t, "client.z", keyringOf("client.z")), keyed, cephx.ErrUnknownName, syscall.EACCES},
		"certificate is out of date":   {byTLS(t, ca.Config("client.a", authtest.Expired)), certified, mtls.ErrExpired, errno.KeyExpired},
		"lack an intermediate":         {byTLS(t, bare), certified, mtls.ErrUntrusted, errno.KeyRejected},
		"does not trust":               {byTLS(t, stranger), certified, mtls.ErrUntrusted, errno.KeyRejected},
	} {
		atClient, atServer := refusal(t, msgr.Config{Auth: test.client}, msgr.Config{Auth: test.server})
		require.ErrorIs(t, atServer, test.cause)
		require.ErrorIs(t, atClient, test.told)
		require.ErrorContains(t, atClient, says)
	}

	atClient, _ := refusal(t, msgr.Config{Auth: certified}, msgr.Config{Auth: byTLS(t, ca.Config("osd.1", authtest.Expired))})
	require.ErrorIs(t, atClient, mtls.ErrExpired)
}

func TestTheApplicationCanRefuseAVerifiedPeerAtEitherEnd(t *testing.T) {
	withEachMethod(t, func(t *testing.T, as credentials) {
		errBanned := errors.New("banned")
		ban := func(identity string) func(msgr.Peer) error {
			return func(p msgr.Peer) error { return map[string]error{identity: errBanned}[p.Identity] }
		}
		atClient, atServer := refusal(t, msgr.Config{Auth: as("client.a")}, msgr.Config{Auth: as("osd.1"), Authorize: ban("client.a")})
		require.ErrorIs(t, atServer, errBanned)
		require.ErrorIs(t, atClient, syscall.EPERM)
		atClient, _ = refusal(t, msgr.Config{Auth: as("client.a"), Authorize: ban("osd.1")}, msgr.Config{Auth: as("osd.1")})
		require.ErrorIs(t, atClient, errBanned)
	})
}

func TestAuthorizeSeesTheNameThatThePeerIsServedAs(t *testing.T) {
	for _, ceph := range []bool{false, true} {
		for _, name := range []msgr.Name{{}, msgr.Client(7), msgr.OSD(7)} {
			var atClient, atServer atomic.Value
			noting := func(seen *atomic.Value, own msgr.Name) msgr.Config {
				return msgr.Config{Name: own, Policy: msgr.LosslessPeer, Dispatcher: echo, Authorize: func(p msgr.Peer) error {
					seen.Store(p.Name)
					return nil
				}}
			}
			faulty := msgrtest.NewFaulty(tcp.Stack{}, msgrtest.Plan{})
			client, server := startOn(t, faulty, "", noting(&atClient, name)), start(t, noting(&atServer, msgr.Mon(2)))
			if ceph {
				client.SpeakAsCeph()
			}
			c := client.connect(server.addr)
			for _, again := range []bool{false, true} {
				mustEcho(t, c, "hello")
				require.Equal(t, msgr.Mon(2), atClient.Swap(msgr.Name{}))
				require.Equal(t, server.Conns()[0].Peer().Name, atServer.Swap(msgr.Name{}))
				if !again {
					faulty.Cut()
					client.await(msgr.EventInterrupted)
				}
			}
		}
	}
}

// nameless is an Auth that is not told what its messenger calls itself.
type nameless struct{ msgr.Auth }

func (n nameless) Client(ctx context.Context, peer msgr.AuthPeer) (msgr.ClientAuth, error) {
	peer.Self = msgr.Name{}
	return n.Auth.Client(ctx, peer)
}

func TestACephxKeyCannotCallItselfAnotherDaemon(t *testing.T) {
	as := sharedKeyring(t)
	for _, holder := range []string{"client.a", "osd.2"} {
		atClient, atServer := refusal(t, msgr.Config{Name: msgr.OSD(3), Auth: []msgr.Auth{nameless{as(holder)[0]}}}, msgr.Config{Auth: as("osd.1")})
		require.ErrorIs(t, atClient, syscall.EPERM)
		require.ErrorContains(t, atServer, "the key of "+holder+" is not that of osd.3")

		atClient, _ = refusal(t, msgr.Config{Name: msgr.OSD(3), Auth: as(holder)}, msgr.Config{Auth: as("osd.1")})
		require.ErrorContains(t, atClient, "Config.Name")
		atClient, _ = refusal(t, msgr.Config{Auth: as("osd.1")}, msgr.Config{Name: msgr.OSD(3), Auth: as(holder)})
		require.ErrorContains(t, atClient, "is not that of osd.3")
	}
}

func TestAMessengerThatRequiresSecureModeSettlesForNoLess(t *testing.T) {
	withEachMethod(t, func(t *testing.T, as credentials) {
		strict := msgr.Config{Auth: as("osd.1")}
		for _, lax := range []msgr.Config{{}, {Auth: as("osd.2"), Mode: msgr.ModeCRC}} {
			atClient, _ := refusal(t, lax, strict)
			require.ErrorIs(t, atClient, syscall.EOPNOTSUPP)
			atClient, _ = refusal(t, strict, lax)
			require.ErrorIs(t, atClient, syscall.EOPNOTSUPP)
		}
	})
}

func TestAClientRefusesAServerThatPicksCRCModeUnasked(t *testing.T) {
	fake, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer fake.Close()
	c := start(t, msgr.Config{Auth: sharedKeyring(t)("client.a")}).connect(fake.Addr().String())
	socket, err := fake.Accept()
	require.NoError(t, err)
	defer socket.Close()
	hello := &wire.Hello{Type: wire.EntityType(msgr.EntityMon)}
	_, err = socket.Write(bytes.Join([][]byte{banner, control(hello), control(&wire.AuthDone{Mode: wire.ModeCRC})}, nil))
	require.NoError(t, err)
	require.ErrorContains(t, c.Ready(patient(t)), "the peer chose crc mode")
}

// Both ends would take crc mode, so only the signature can show the change.
func TestStrikingSecureModeFromAnOfferBreaksTheSignature(t *testing.T) {
	withEachMethod(t, func(t *testing.T, as credentials) {
		server, causes := startWatched(t, msgr.Config{Auth: as("osd.1"), Mode: msgr.ModePreferSecure, Dispatcher: echo})
		tap := startWiretap(t, server.addr)
		client := start(t, msgr.Config{Auth: as("client.a"), Mode: msgr.ModePreferSecure})
		tap.setEdit(func(b []byte) []byte {
			// The request follows the server's HELLO, so it ends the piece that it is in.
			at := bytes.Index(b, []byte{2, 0, 0, 0, byte(wire.ModeSecure), 0, 0, 0, byte(wire.ModeCRC), 0, 0, 0})
			if at < 0 {
				return b
			}
			b[at+4] = byte(wire.ModeCRC)
			return append(b[:at-4], summed(b[at-4:len(b)-wire.ChecksumSize])...)
		})
		require.ErrorContains(t, client.connect(tap.addr).Ready(patient(t)), "signature is wrong")
		require.Error(t, testenv.Receive(t, causes))
		require.Zero(t, server.Stats().CreatedConns)
	})
}

func TestAClientFallsBackToTheMethodThatTheServerHas(t *testing.T) {
	ca, keyed := authtest.NewAuthority(t), sharedKeyring(t)
	all := append(append(byTLS(t, ca.Config("client.a")), keyed("client.a")...), msgr.AuthNone())
	client := start(t, msgr.Config{Auth: all, Mode: msgr.ModePreferSecure})
	for method, auth := range map[msgr.AuthMethod][]msgr.Auth{
		mtls.Method: byTLS(t, ca.Config("osd.1")), cephx.Method: keyed("osd.1"), msgr.AuthNone().Method(): nil,
	} {
		c := client.connect(start(t, msgr.Config{Auth: auth, Dispatcher: echo}).addr)
		mustEcho(t, c, "hello")
		require.Equal(t, method, c.Peer().Auth)
		require.Equal(t, auth != nil, c.Peer().Secure)
	}
}

func TestARecordedSessionCannotBeReplayed(t *testing.T) {
	withEachMethod(t, func(t *testing.T, as credentials) {
		for _, mode := range []msgr.Mode{msgr.ModeSecure, msgr.ModeCRC} {
			got, auth := newInbox(), as("osd.1")
			server, causes := startWatched(t, msgr.Config{Auth: auth, Mode: mode, Dispatcher: got})
			tap := startWiretap(t, server.addr)
			c := start(t, msgr.Config{Auth: as("client.a"), Mode: mode}).connect(tap.addr)
			require.NoError(t, c.Send(patient(t), &msgr.Message{Front: []byte("pay 100")}))
			got.next(t)

			dialRaw(t, server.addr, tap.recordings()[0])
			want := map[msgr.AuthMethod]error{cephx.Method: cephx.ErrReplayed, mtls.Method: mtls.ErrHandshake}[auth[0].Method()]
			require.ErrorIs(t, testenv.Receive(t, causes), want)
			require.Empty(t, got)
		}
	})
}

func TestAClientWithAWrongKeyReportsItAndDoesNotHammer(t *testing.T) {
	server := start(t, msgr.Config{Auth: sharedKeyring(t)("osd.1"), Policy: msgr.StatefulServer})
	client := start(t, msgr.Config{Auth: sharedKeyring(t)("client.a"), Policy: msgr.LosslessClient})
	began := time.Now()
	for range 3 { // This is the tightest loop that an application can write.
		c := client.connect(server.addr)
		require.ErrorIs(t, c.Ready(patient(t)), msgr.ErrAuth)
		require.ErrorIs(t, client.await(msgr.EventRefused).Err, syscall.EACCES)
		require.NoError(t, c.Wait(patient(t)))
	}
	require.GreaterOrEqual(t, time.Since(began), 2*time.Second)
	require.LessOrEqual(t, server.Stats().Rejected, uint64(3))
}

// stuck is an Auth that blocks, as one that asks a directory service might.
type stuck struct {
	msgr.Auth
	running atomic.Int64
}

func (s *stuck) Server(ctx context.Context, _ msgr.AuthPeer) (msgr.ServerAuth, error) {
	s.running.Add(1)
	defer s.running.Add(-1)
	<-ctx.Done()
	return nil, context.Cause(ctx)
}

func TestUnauthenticatedPeersAreLimitedAndEstablishedConnsGoOn(t *testing.T) {
	testenv.NoLeaks(t)
	as := sharedKeyring(t)
	slow := &stuck{Auth: byTLS(t, authtest.NewAuthority(t).Config("osd.1"))[0]}
	server, causes := startWatched(t, msgr.Config{Auth: append(as("osd.1"), slow), Dispatcher: echo, MaxHandshakes: 4, Loops: 1})
	established := start(t, msgr.Config{Auth: as("client.a")}).connect(server.addr)
	mustEcho(t, established, "before")

	hello := control(&wire.Hello{Type: wire.EntityType(msgr.EntityClient)})
	request := func(method msgr.AuthMethod, payload []byte) []byte {
		return control(&wire.AuthRequest{Method: wire.AuthMethod(method), Modes: []wire.Mode{wire.ModeSecure}, Payload: payload})
	}
	for cause, frames := range map[string][]byte{
		"AUTH_REQUEST frame claims":   preamble(wire.TagAuthRequest, 1<<20),
		"before the end of the hands": messageStart(1, 1<<20),
		"more than 48 frames":         bytes.Repeat(request(99, nil), 50),
		"bytes before authenticating": bytes.Repeat(request(99, make([]byte, 55<<10)), 3),
	} {
		dialRaw(t, server.addr, banner, hello, frames)
		require.ErrorContains(t, testenv.Receive(t, causes), cause)
	}

	for range 100 {
		dialRaw(t, server.addr, banner, hello, request(mtls.Method, nil))
	}
	require.ErrorContains(t, testenv.Receive(t, causes), "too many handshakes")
	eventually(t, func() bool { return slow.running.Load() == 4 })
	mustEcho(t, established, "during")
}
