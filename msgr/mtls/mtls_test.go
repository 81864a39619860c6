package mtls_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/url"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/errno"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv/authtest"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/mtls"
)

var peer = msgr.AuthPeer{Dialled: "127.0.0.1:6800"}

func newAuth(tb testing.TB, config *tls.Config) *mtls.Auth {
	tb.Helper()
	auth, err := mtls.New(config)
	require.NoError(tb, err)
	return auth
}

func exchange(t *testing.T, client, server *tls.Config) authtest.Outcome {
	t.Helper()
	return authtest.Exchange(t.Context(), newAuth(t, client), newAuth(t, server), peer)
}

func TestBothEndsAreVerifiedAndShareFreshKeys(t *testing.T) {
	testenv.NoLeaks(t)
	ca := authtest.NewAuthority(t)
	client, server := ca.Config("client.a"), ca.Config("osd.3")
	o := exchange(t, client, server)
	require.NoError(t, errors.Join(o.ClientErr, o.ServerErr))
	require.Equal(t, "osd.3", o.Client.Identity)
	require.Equal(t, "client.a", o.Server.Identity)
	require.Len(t, o.Client.Secret, 40)
	require.Equal(t, o.Client.Secret, o.Server.Secret)
	require.Equal(t, o.Client.SessionKey, o.Server.SessionKey)
	require.NotEqual(t, o.Client.Secret, exchange(t, client, server).Client.Secret)
}

func TestServerMayAskForAnotherKeyShare(t *testing.T) {
	ca := authtest.NewAuthority(t)
	server := ca.Config("osd.3")
	server.CurvePreferences = []tls.CurveID{tls.CurveP384}
	o := exchange(t, ca.Config("client.a"), server)
	require.NoError(t, errors.Join(o.ClientErr, o.ServerErr))
	require.Len(t, o.Requests, 3)
}

func TestIdentityIsURIThenCommonNameThenDNSName(t *testing.T) {
	ca := authtest.NewAuthority(t)
	dns := func(c *x509.Certificate) { c.DNSNames = []string{"a.example"} }
	uri := func(c *x509.Certificate) { c.URIs = []*url.URL{{Scheme: "spiffe", Host: "example", Path: "/a"}} }
	for want, config := range map[string]*tls.Config{
		"spiffe://example/a": ca.Config("common", dns, uri),
		"common":             ca.Config("common", dns),
		"a.example":          ca.Config("", dns),
	} {
		require.Equal(t, want, exchange(t, config, ca.Config("osd.3")).Server.Identity)
	}
}

func withURI(text string) func(*x509.Certificate) {
	return func(c *x509.Certificate) {
		uri, _ := url.Parse(text)
		c.URIs, c.IPAddresses = []*url.URL{uri}, nil
	}
}

func TestAConfinedAuthorityNamesNobodyOutsideItsDomain(t *testing.T) {
	ca := authtest.NewAuthority(t)
	dns := func(name string) func(*x509.Certificate) {
		return func(c *x509.Certificate) { c.DNSNames = []string{name} }
	}
	for how, confine := range map[string]func(*x509.Certificate){
		"DNS names":  func(c *x509.Certificate) { c.PermittedDNSDomains = []string{"tenant.example"} },
		"URIs":       func(c *x509.Certificate) { c.PermittedURIDomains = []string{".tenant.example"} },
		"exclusions": func(c *x509.Certificate) { c.ExcludedDNSDomains = []string{"prod.example", "nottenant.example"} },
	} {
		tenant := ca.Delegate("tenant", confine).Delegate("its own delegate")
		for _, inside := range []*tls.Config{tenant.Config("A.Tenant.example"), tenant.Config("admin", withURI("spiffe://a.tenant.example/admin"))} {
			require.NoError(t, exchange(t, inside, ca.Config("osd.3")).ServerErr, how)
		}
		for i, outside := range []*tls.Config{
			tenant.Config("spiffe://prod.example/admin", dns("a.tenant.example")),
			tenant.Config("spiffe://prod.example/.tenant.example"),
			tenant.Config("admin.prod.example", dns("a.tenant.example")),
			tenant.Config("nottenant.example"),
			tenant.Config("", dns("admin.prod.example")),
			tenant.Config("", withURI("spiffe://prod.example/admin")),
		} {
			require.ErrorIs(t, exchange(t, outside, ca.Config("osd.3")).ServerErr, mtls.ErrUntrusted, "%s, %d", how, i)
			require.ErrorIs(t, exchange(t, ca.Config("client.a"), outside).ClientErr, mtls.ErrUntrusted, "%s, %d", how, i)
		}
	}
}

func TestAServerCanBeNamedByItsURI(t *testing.T) {
	const id = "spiffe://prod.example/osd/3"
	ca := authtest.NewAuthority(t)
	server := ca.Delegate("sub", authtest.Lasting(time.Minute)).Config("", withURI(id))
	dial := func(name string, server *tls.Config) authtest.Outcome {
		client := ca.Config("client.a")
		client.ServerName = name
		return exchange(t, client, server)
	}
	for _, name := range []string{id, "spiffe://prod.example/osd/"} {
		o := dial(name, server)
		require.NoError(t, o.ClientErr)
		require.Equal(t, id, o.Client.Identity)
		require.WithinDuration(t, time.Now(), o.Client.Expires, time.Minute+time.Second)
		state, _ := mtls.ConnectionState(msgr.Peer{Proof: o.Client.Proof})
		require.Len(t, state.VerifiedChains[0], 3)
	}
	for _, name := range []string{"", "spiffe://prod.example/osd", "spiffe://prod.example/osd/33", "spiffe://other.example/"} {
		err := dial(name, server).ClientErr
		require.ErrorIs(t, err, mtls.ErrUntrusted)
		require.ErrorContains(t, err, id)
	}
	onlyAClient := func(c *x509.Certificate) { c.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth} }
	require.ErrorIs(t, dial(id, ca.Config("", withURI(id), onlyAClient)).ClientErr, mtls.ErrUntrusted)
	require.ErrorIs(t, dial(id, authtest.NewAuthority(t).Config("", withURI(id))).ClientErr, mtls.ErrUntrusted)
	require.ErrorIs(t, dial(id, ca.Config("", withURI(id), authtest.Expired)).ClientErr, mtls.ErrExpired)
}

func TestHooksStillRunWhenAServerIsNamedByItsURI(t *testing.T) {
	const id = "spiffe://prod.example/osd/3"
	ca, revoked := authtest.NewAuthority(t), map[int]error{1: errors.New("revoked")}
	for _, hook := range []func(*tls.Config){
		func(c *tls.Config) {
			c.VerifyConnection = func(s tls.ConnectionState) error { return revoked[len(s.VerifiedChains)] }
		},
		func(c *tls.Config) {
			c.VerifyPeerCertificate = func(_ [][]byte, chains [][]*x509.Certificate) error { return revoked[len(chains)] }
		},
	} {
		client := ca.Config("client.a")
		client.ServerName = id
		hook(client)
		require.ErrorIs(t, exchange(t, client, ca.Config("", withURI(id))).ClientErr, revoked[1])
	}
}

func TestAMissingIntermediateIsNamed(t *testing.T) {
	ca := authtest.NewAuthority(t)
	bare := ca.Delegate("issuing CA").Config("a")
	bare.Certificates[0].Certificate = bare.Certificates[0].Certificate[:1]
	atServer, atClient := exchange(t, bare, ca.Config("b")).ServerErr, exchange(t, ca.Config("b"), bare).ClientErr
	require.ErrorIs(t, atServer, errno.KeyRejected)
	for _, err := range []error{atServer, atClient} {
		require.ErrorContains(t, err, `"CN=issuing CA": it lacks that intermediate`)
	}
}

func TestEachBadCertificateHasItsOwnError(t *testing.T) {
	testenv.NoLeaks(t)
	ca := authtest.NewAuthority(t)
	stranger := authtest.NewAuthority(t).Config("stranger", func(c *x509.Certificate) { c.Subject.Country = []string{"ZZ"} })
	stranger.RootCAs = ca.Pool
	forOtherUse := func(c *x509.Certificate) { c.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageCodeSigning} }
	for name, test := range map[string]struct {
		config *tls.Config
		want   error
		told   syscall.Errno
	}{
		"expired":           {ca.Config("a", authtest.Expired), mtls.ErrExpired, errno.KeyExpired},
		"unknown authority": {stranger, mtls.ErrUntrusted, errno.KeyRejected},
		"other use":         {ca.Config("a", forOtherUse), mtls.ErrUntrusted, errno.KeyRejected},
		"nameless":          {ca.Config(""), mtls.ErrUntrusted, errno.KeyRejected},
	} {
		err := exchange(t, test.config, ca.Config("good")).ServerErr
		require.ErrorIs(t, err, test.want, name)
		require.ErrorIs(t, err, test.told, name)
		require.ErrorIs(t, exchange(t, ca.Config("good"), test.config).ClientErr, test.want, name)
	}

	otherHost := ca.Config("a", func(c *x509.Certificate) { c.IPAddresses = nil })
	require.ErrorIs(t, exchange(t, ca.Config("good"), otherHost).ClientErr, mtls.ErrUntrusted)
}

func TestNoConfigurationAdmitsAClientWithoutACertificate(t *testing.T) {
	ca := authtest.NewAuthority(t)
	bare := &tls.Config{RootCAs: ca.Pool, GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		return &tls.Certificate{}, nil
	}}
	lax := ca.Config("osd.3")
	lax.ClientAuth = tls.VerifyClientCertIfGiven
	picking := &tls.Config{RootCAs: ca.Pool, GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return lax, nil }}
	for _, server := range []*tls.Config{ca.Config("osd.3"), lax, picking} {
		require.ErrorIs(t, exchange(t, bare, server).ServerErr, mtls.ErrHandshake)
		require.Equal(t, "client.a", exchange(t, ca.Config("client.a"), server).Server.Identity)
	}
}

func TestOwnVerifierReplacesTheAuthorities(t *testing.T) {
	errNotPinned := errors.New("not the pinned certificate")
	a, b := authtest.NewAuthority(t).Issue("a"), authtest.NewAuthority(t).Issue("b")
	pinning := func(own, pinned tls.Certificate) *tls.Config {
		return &tls.Config{
			Certificates: []tls.Certificate{own}, InsecureSkipVerify: true, ClientAuth: tls.RequireAnyClientCert,
			VerifyConnection: func(s tls.ConnectionState) error {
				if !s.PeerCertificates[0].Equal(pinned.Leaf) {
					return errNotPinned
				}
				return nil
			},
		}
	}
	require.Equal(t, "b", exchange(t, pinning(a, b), pinning(b, a)).Client.Identity)
	require.ErrorIs(t, exchange(t, pinning(a, b), pinning(b, b)).ServerErr, errNotPinned)
}

func TestUnsafeConfigurationsAreRefused(t *testing.T) {
	ca := authtest.NewAuthority(t)
	for cause, change := range map[string]func(*tls.Config){
		"no certificate":     func(c *tls.Config) { c.Certificates = nil },
		"no authority":       func(c *tls.Config) { c.RootCAs = nil },
		"InsecureSkipVerify": func(c *tls.Config) { c.InsecureSkipVerify = true },
		"TLS 1.3":            func(c *tls.Config) { c.MaxVersion = tls.VersionTLS12 },
	} {
		config := ca.Config("a")
		change(config)
		_, err := mtls.New(config)
		require.ErrorContains(t, err, cause)
	}
}

func TestRecordedHandshakeIsRefused(t *testing.T) {
	testenv.NoLeaks(t)
	ca := authtest.NewAuthority(t)
	client, server := newAuth(t, ca.Config("client.a")), newAuth(t, ca.Config("osd.3"))
	o := authtest.Exchange(t.Context(), client, server, peer)
	require.ErrorIs(t, authtest.Exchange(t.Context(), authtest.Recording{Payloads: o.Requests}, server, peer).ServerErr, mtls.ErrHandshake)
	require.ErrorIs(t, authtest.Exchange(t.Context(), client, authtest.Recording{Payloads: o.Replies}, peer).ClientErr, mtls.ErrHandshake)

	early := authtest.Recording{Payloads: [][]byte{nil}}
	require.ErrorContains(t, authtest.Exchange(t.Context(), client, early, peer).ClientErr, "ended it early")
}

func FuzzExchange(f *testing.F) {
	ca := authtest.NewAuthority(f)
	auth := newAuth(f, ca.Config("a"))
	o := authtest.Exchange(context.Background(), auth, auth, peer)
	f.Add(o.Requests[0], o.Requests[1])
	f.Add(o.Replies[0], o.Replies[1])
	f.Fuzz(func(t *testing.T, first, second []byte) {
		fake := authtest.Recording{Payloads: [][]byte{first, second}}
		require.Zero(t, authtest.Exchange(t.Context(), fake, auth, peer).Server)
		require.Zero(t, authtest.Exchange(t.Context(), auth, fake, peer).Client)
	})
}
