package authtest

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// An Authority issues certificates.
type Authority struct {
	tb   testing.TB
	Root tls.Certificate
	Pool *x509.CertPool

	delegated bool
}

// NewAuthority returns an authority with a root of its own.
func NewAuthority(tb testing.TB, changes ...func(*x509.Certificate)) *Authority {
	a := &Authority{tb: tb, Pool: x509.NewCertPool()}
	a.Root = a.Issue("test root", append(changes, signs)...)
	a.Pool.AddCert(a.Root.Leaf)
	return a
}

// Delegate returns an intermediate authority, whose certificates come with its own.
func (a *Authority) Delegate(name string, changes ...func(*x509.Certificate)) *Authority {
	return &Authority{tb: a.tb, Pool: a.Pool, Root: a.Issue(name, append(changes, signs)...), delegated: true}
}

func signs(c *x509.Certificate) {
	c.IsCA, c.BasicConstraintsValid, c.KeyUsage, c.IPAddresses = true, true, x509.KeyUsageCertSign, nil
}

// Issue returns a certificate for a common name and for 127.0.0.1, good as either
// end, with the given changes.
func (a *Authority) Issue(name string, changes ...func(*x509.Certificate)) tls.Certificate {
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(a.tb, err)
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: name},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore:   time.Now().Add(-time.Hour),
		NotAfter:    time.Now().Add(time.Hour),
	}
	for _, change := range changes {
		change(template)
	}
	signer := a.Root
	if signer.Leaf == nil {
		signer = tls.Certificate{Leaf: template, PrivateKey: private}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, signer.Leaf, public, signer.PrivateKey)
	require.NoError(a.tb, err)
	leaf, err := x509.ParseCertificate(der)
	require.NoError(a.tb, err)
	cert := tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private, Leaf: leaf}
	if a.delegated {
		cert.Certificate = append(cert.Certificate, a.Root.Certificate...)
	}
	return cert
}

// Config returns a configuration with a new certificate that trusts a.
func (a *Authority) Config(name string, changes ...func(*x509.Certificate)) *tls.Config {
	return &tls.Config{Certificates: []tls.Certificate{a.Issue(name, changes...)}, RootCAs: a.Pool}
}

// Expired is a change that puts a certificate's end in the past.
func Expired(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Minute) }

// Lasting returns a change that puts a certificate's end so far ahead.
func Lasting(d time.Duration) func(*x509.Certificate) {
	return func(c *x509.Certificate) { c.NotAfter = time.Now().Add(d) }
}
