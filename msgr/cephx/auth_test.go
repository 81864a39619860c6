package cephx

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv/authtest"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

var (
	ourOwn      = msgr.AuthPeer{Type: msgr.EntityOSD, Authorizes: true}
	cephMonitor = msgr.AuthPeer{Type: msgr.EntityMon, Ceph: true}
	cephOSD     = msgr.AuthPeer{Type: msgr.EntityOSD, Ceph: true}
)

func newAuth(tb testing.TB, name string, keys Keys) *Auth {
	tb.Helper()
	auth, err := New(name, keys)
	require.NoError(tb, err)
	return auth
}

func newPair(tb testing.TB) (client, server *Auth) { return newPairWith(tb, KeyAES256K) }

func newPairWith(tb testing.TB, kind KeyType) (client, server *Auth) {
	keys := Keyring{"client.a": {Key: generate(kind)}, "osd.3": {Key: generate(kind)}}
	return newAuth(tb, "client.a", keys), newAuth(tb, "osd.3", keys)
}

// forEachType runs a test with a client and a server for each type of key.
func forEachType(t *testing.T, test func(t *testing.T, client, server *Auth)) {
	for kind := range suites {
		client, server := newPairWith(t, kind)
		t.Run(kind.String(), func(t *testing.T) { test(t, client, server) })
	}
}

func TestBothEndsLearnNamesAndShareFreshKeys(t *testing.T) { forEachType(t, testNamesAndKeys) }

func testNamesAndKeys(t *testing.T, client, server *Auth) {
	for peer, serverName := range map[msgr.AuthPeer]string{ourOwn: "osd.3", cephMonitor: "mon."} {
		o := authtest.Exchange(t.Context(), client, server, peer)
		require.NoError(t, errors.Join(o.ClientErr, o.ServerErr))
		require.Equal(t, serverName, o.Client.Identity)
		require.Equal(t, "client.a", o.Server.Identity)
		require.Len(t, o.Client.Secret, secretSize)
		require.Equal(t, o.Server.Secret, o.Client.Secret)
		require.Equal(t, o.Server.SessionKey, o.Client.SessionKey)
		require.NotEqual(t, o.Client.Secret, authtest.Exchange(t.Context(), client, server, peer).Client.Secret)
	}
}

func TestEachRefusalHasItsOwnError(t *testing.T) { forEachType(t, testRefusals) }

func testRefusals(t *testing.T, client, server *Auth) {
	recorded := authtest.Exchange(t.Context(), client, server, ourOwn).Requests
	with := func(name string) *Auth { return newAuth(t, name, Keyring{name: {Key: GenerateKey()}}) }
	hostileName := writer{}.u8(exchangeKey).name(entityName{serviceClient, "a\n\x1b[2J"}).u64(0)
	for _, test := range []struct {
		client msgr.Auth
		want   error
		told   syscall.Errno
	}{
		{with("client.a"), ErrWrongKey, syscall.EACCES},
		{with("client.b"), ErrUnknownName, syscall.EACCES},
		{authtest.Recording{Payloads: recorded}, ErrReplayed, syscall.EALREADY},
		{authtest.Recording{Payloads: [][]byte{recorded[0], recorded[1][:15]}}, ErrMalformed, syscall.EINVAL},
		{authtest.Recording{Payloads: [][]byte{hostileName}}, ErrMalformed, syscall.EINVAL},
		{authtest.Recording{Payloads: [][]byte{{exchangeTicket}}}, syscall.EOPNOTSUPP, syscall.EOPNOTSUPP},
	} {
		err := authtest.Exchange(t.Context(), test.client, server, ourOwn).ServerErr
		require.ErrorIs(t, err, test.want)
		require.ErrorIs(t, err, test.told)
	}
	require.ErrorIs(t, authtest.Exchange(t.Context(), newAuth(t, "osd.4", server.keys), server, ourOwn).ClientErr, ErrUnknownName, "it has no key of its own")
}

func TestClientRefusesAServerThatLacksItsKey(t *testing.T) {
	client, server := newPair(t)
	stranger, _ := newPair(t)
	for _, peer := range []msgr.AuthPeer{ourOwn, cephMonitor} {
		fake := authtest.Recording{Payloads: authtest.Exchange(t.Context(), client, server, peer).Replies}
		require.ErrorIs(t, authtest.Exchange(t.Context(), client, fake, peer).ClientErr, ErrReplayed)
		require.ErrorIs(t, authtest.Exchange(t.Context(), stranger, fake, peer).ClientErr, ErrWrongKey)
	}
}

func TestAServerHasAnIdentityOnlyIfItProvesIt(t *testing.T) {
	own, old, next := Entry{Key: GenerateKey()}, GenerateKey(), GenerateKey()
	for name, test := range map[string]struct {
		atClient, atServer Entry
		want               string
	}{
		"both have its key":         {Entry{Key: old}, Entry{Key: old}, "osd.3"},
		"the client has it pending": {Entry{Key: old, PendingKey: next}, Entry{Key: next}, "osd.3"},
		"the server has it pending": {Entry{Key: next}, Entry{Key: old, PendingKey: next}, "osd.3"},
		"the client lacks it":       {atServer: Entry{Key: old}},
		"the server lacks it":       {atClient: Entry{Key: old}},
		"the server has another":    {atClient: Entry{Key: old}, atServer: Entry{Key: next}},
	} {
		client := newAuth(t, "client.a", Keyring{"client.a": own, "osd.3": test.atClient})
		o := authtest.Exchange(t.Context(), client, newAuth(t, "osd.3", Keyring{"client.a": own, "osd.3": test.atServer}), ourOwn)
		require.NoError(t, errors.Join(o.ClientErr, o.ServerErr), name)
		require.Equal(t, test.want, o.Client.Identity, name)
		require.Equal(t, o.Server.Secret, o.Client.Secret, name)
	}
}

func TestTheClientsKeyAloneDoesNotGiveAProvedServersSecret(t *testing.T) {
	c, session := challenges{1, 2}, GenerateKey()
	client, server := entityName{serviceClient, "a"}, entityName{serviceOSD, "3"}
	_, proved := c.bind(session, GenerateKey(), client, server)
	_, relayed := c.bind(session, Key{}, client, server)
	require.NotEqual(t, proved.Secret, relayed.Secret)
}

func TestAKeyPassesOnlyForItsOwnDaemon(t *testing.T) {
	names := []msgr.Name{msgr.OSD(7), msgr.OSD(8), msgr.Mon(0), msgr.Mon(1), {Type: msgr.EntityMgr, ID: 7}}
	for holder, allowed := range map[string][]msgr.Name{
		"client.7": nil, "osd.7": names[:1], "osd.07": nil, "osd.seven": nil, "mon.": names[2:4], "mon.a": names[2:4], "mon.1": names[3:4],
	} {
		auth := newAuth(t, holder, Keyring{holder: {Key: GenerateKey()}})
		o := authtest.Exchange(t.Context(), auth, auth, ourOwn)
		for _, proof := range []msgr.Proof{o.Server.Proof, o.Client.Proof} {
			require.NoError(t, proof.CheckName(msgr.Client(7)))
			for _, name := range names {
				require.Equal(t, slices.Contains(allowed, name), proof.CheckName(name) == nil, "%s as %v", holder, name)
			}
		}
	}
}

func TestAKeyWithCapsNeedsSomethingToEnforceThem(t *testing.T) {
	caps := map[string]string{"osd": "allow r"}
	auth := newAuth(t, "client.a", Keyring{"client.a": {Key: GenerateKey(), Caps: caps}})
	for _, peer := range []msgr.AuthPeer{ourOwn, cephMonitor} {
		peer.Authorizes = false
		err := authtest.Exchange(t.Context(), auth, auth, peer).ServerErr
		require.ErrorIs(t, err, syscall.EPERM)
		require.ErrorContains(t, err, "Config.Authorize")

		peer.Authorizes = true
		require.Equal(t, caps, Caps(msgr.Peer{Proof: authtest.Exchange(t.Context(), auth, auth, peer).Server.Proof}))
	}
}

func TestServerAcceptsThePendingKeyToo(t *testing.T) {
	entry := Entry{Key: generate(KeyAES), PendingKey: generate(KeyAES256K)}
	server := newAuth(t, "osd.3", Keyring{"client.a": entry})
	for _, key := range []Key{entry.Key, entry.PendingKey} {
		o := authtest.Exchange(t.Context(), newAuth(t, "client.a", Keyring{"client.a": {Key: key}}), server, ourOwn)
		require.NoError(t, errors.Join(o.ClientErr, o.ServerErr))
	}
}

func TestGlobalIDIsKeptUntilTheMonitorRefusesIt(t *testing.T) {
	client, server := newPair(t)
	authtest.Exchange(t.Context(), client, server, ourOwn)
	require.Zero(t, client.GlobalID(), "only a monitor gives one")
	id := authtest.Exchange(t.Context(), client, server, cephMonitor).Server.GlobalID
	require.NotZero(t, id)
	require.Equal(t, id, client.GlobalID())

	_, rebuilt := newPair(t)
	o := authtest.Exchange(t.Context(), client, rebuilt, cephMonitor)
	require.True(t, bytes.HasSuffix(o.Requests[0], writer{}.u64(id)))
	require.Zero(t, client.GlobalID())
}

// ticketsFor returns what a monitor would have given just now.
func ticketsFor(validity time.Duration) *ticketSet {
	return &ticketSet{globalID: 7, issued: time.Now(), tickets: map[service]ticket{
		serviceAuth: {GenerateKey(), 24 * time.Hour, noTicket},
		serviceOSD:  {GenerateKey(), validity, noTicket},
	}}
}

func TestTicketIsNeededAndAnOldAnswerIsRefused(t *testing.T) {
	client, _ := newPair(t)
	for _, set := range []*ticketSet{nil, ticketsFor(time.Nanosecond)} {
		client.tickets.set = set
		_, err := client.Client(t.Context(), cephOSD)
		require.ErrorIs(t, err, ErrNoTicket)
	}

	client.tickets.set = ticketsFor(time.Hour)
	answer := writer{}.sealed(client.tickets.set.tickets[serviceOSD].session, usageAuthorizerReply, writer{}.u8(2).u64(1234).blob(randomBytes(secretSize)))
	require.ErrorIs(t, authtest.Exchange(t.Context(), client, authtest.Recording{Payloads: [][]byte{answer}}, cephOSD).ClientErr, ErrReplayed)
}

func TestMemoryOfHandshakesIsBounded(t *testing.T) {
	var seen recentValues
	for v := range uint64(3 * recentGeneration) {
		require.True(t, seen.add(v))
	}
	require.False(t, seen.add(2*recentGeneration-1))
	require.False(t, seen.has(0))
}

func TestDamagedAnswerNeverYieldsOtherKeys(t *testing.T) { forEachType(t, testDamagedAnswer) }

func testDamagedAnswer(t *testing.T, client, server *Auth) {
	rng := testenv.Rand(t)
	for range 300 {
		o := authtest.Exchange(t.Context(), client, damaging{server, rng.IntN}, ourOwn)
		if o.ClientErr == nil { // Some bytes, such as the ticket's, mean nothing to the client.
			require.Equal(t, o.Server.Secret, o.Client.Secret)
			require.Equal(t, "osd.3", o.Client.Identity)
		}
	}
}

// damaging flips one bit of a server's last payload.
type damaging struct {
	*Auth
	intN func(int) int
}

type damagingServer struct {
	msgr.ServerAuth
	intN func(int) int
}

func (d damaging) Server(ctx context.Context, peer msgr.AuthPeer) (msgr.ServerAuth, error) {
	s, err := d.Auth.Server(ctx, peer)
	return damagingServer{s, d.intN}, err
}

func (d damagingServer) Step(ctx context.Context, request []byte) ([]byte, *msgr.AuthResult, error) {
	reply, result, err := d.ServerAuth.Step(ctx, request)
	if result != nil {
		reply[d.intN(len(reply))] ^= 1 << d.intN(8)
	}
	return reply, result, err
}

// The keys are fixed, so that saved inputs go on reaching the sealed parts.
func FuzzExchange(f *testing.F) {
	keys, err := ReadKeyring("testdata/mixed.keyring")
	require.NoError(f, err)
	names := map[bool]string{false: "client.old", true: "client.new"}
	for modern, name := range names {
		key, auth := keys[name].Key, newAuth(f, name, keys)
		o := authtest.Exchange(context.Background(), auth, auth, ourOwn)
		f.Add(modern, o.Requests[0], o.Requests[1])
		f.Add(modern, o.Replies[0], o.Replies[1])
		f.Add(modern, key.seal(usageChallenge, writer{}.u8(1).u64(5)),
			[]byte(writer{}.sealed(key, usageAuthorizerReply, writer{}.u8(2).u64(6).blob(nil))))
	}
	f.Fuzz(func(t *testing.T, modern bool, first, second []byte) {
		key, auth := keys[names[modern]].Key, newAuth(t, names[modern], keys)
		auth.tickets.set = ticketsFor(time.Hour)
		auth.tickets.set.tickets[serviceOSD] = ticket{key, time.Hour, noTicket}
		fake := authtest.Recording{Payloads: [][]byte{first, second}}
		require.Zero(t, authtest.Exchange(t.Context(), fake, auth, ourOwn).Server)
		require.Zero(t, authtest.Exchange(t.Context(), auth, fake, ourOwn).Client)
		require.Zero(t, authtest.Exchange(t.Context(), auth, fake, cephOSD).Client)
		if o := authtest.Exchange(t.Context(), auth, fake, cephMonitor); o.ClientErr == nil {
			require.GreaterOrEqual(t, len(o.Client.Secret), leastSecretSize)
		}
	})
}
