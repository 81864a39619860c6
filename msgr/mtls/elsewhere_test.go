package mtls_test

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv/authtest"
	"github.com/asyncmsgr/asyncmsgr/msgr/mtls"
)

func TestAnotherConnectionIsHeldToOurOwnChecks(t *testing.T) {
	authority := authtest.NewAuthority(t)
	shown := tls.ConnectionState{PeerCertificates: []*x509.Certificate{authority.Issue("osd.1").Leaf}}
	assert.Empty(t, mtls.Identity(shown), "it has been shown, and not verified")
	verify := func(change func(*tls.Config)) (identity string, err error) {
		config := authority.Config("client")
		change(config)
		auth, err := mtls.New(config)
		require.NoError(t, err)
		peer, err := auth.VerifyServer(shown, "127.0.0.1:6800")
		state, _ := mtls.ConnectionState(peer)
		assert.Equal(t, peer.Identity, mtls.Identity(state))
		return peer.Identity, err
	}

	identity, err := verify(func(*tls.Config) {})
	require.NoError(t, err)
	assert.Equal(t, "osd.1", identity)
	for want, change := range map[string]func(*tls.Config){
		"unknown authority": func(c *tls.Config) { c.RootCAs = authtest.NewAuthority(t).Pool },
		"not spiffe://a/b":  func(c *tls.Config) { c.ServerName = "spiffe://a/b" },
		"elsewhere.test":    func(c *tls.Config) { c.ServerName = "elsewhere.test" },
		"revoked": func(c *tls.Config) {
			c.VerifyConnection = func(tls.ConnectionState) error { return errors.New("revoked") }
		},
		"not pinned": func(c *tls.Config) {
			c.InsecureSkipVerify = true
			c.VerifyPeerCertificate = func([][]byte, [][]*x509.Certificate) error { return errors.New("not pinned") }
		},
	} {
		_, err := verify(change)
		assert.ErrorIs(t, err, mtls.ErrUntrusted)
		assert.ErrorContains(t, err, want)
	}
}
