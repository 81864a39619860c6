// Package mtls is mutual TLS 1.3, as a [msgr.Auth].
//
// The TLS handshake travels inside the messenger's authentication frames, and the
// keys of secure mode come from its exporter. No TLS record is sent afterwards, so
// it works on every stack and costs nothing for each message.
//
// Prefer it to cephx in a new system. Each end proves its own name, neither holds
// a secret that could impersonate the other, recorded traffic stays safe if a key
// leaks later, and certificates expire. Ceph does not speak it.
//
// A peer's identity is its certificate's first URI name, or else its common name,
// or else its first DNS name. It must be within the name constraints of its chain.
//
// A socket ends when any certificate of either chain expires, unless a newer one
// with the same identity has been shown by then. To rotate certificates without a
// restart, use the configuration's GetCertificate and GetClientCertificate.
package mtls

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"slices"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// Method is this method's number on the wire, far from Ceph's. It spells "TLS3".
const Method msgr.AuthMethod = 0x33534c54

// protocol keeps a handshake that was meant for another service from being ours.
const protocol = "asyncmsgr/1"

var (
	// ErrExpired means that the peer's certificate has expired or is not valid
	// yet. A server's client is told EKEYEXPIRED.
	ErrExpired = errors.New("mtls: certificate out of date")
	// ErrUntrusted means that the peer's certificate is from an unknown
	// authority, or for another name or use. A server's client is told
	// EKEYREJECTED.
	ErrUntrusted = errors.New("mtls: certificate not trusted")
	// ErrHandshake is any other failure of TLS, such as a client with no
	// certificate or a replayed handshake. A server's client is told EACCES.
	ErrHandshake = errors.New("mtls: handshake failed")

	// errOwnCertificate is a server's own fault. Its client is told EIO.
	errOwnCertificate = errors.New("mtls: cannot load this end's own certificate")
)

// An Auth authenticates both ends by certificate. It is safe for concurrent use.
type Auth struct{ config *tls.Config }

// New returns an Auth that uses a copy of config, which needs a certificate and
// the authorities to trust. If only one of RootCAs and ClientCAs is set, it serves
// for both; the system's authorities are never assumed. A server's certificate
// must be for ServerName, or else for the host that was dialled. ServerName may be
// a URI, such as a SPIFFE ID, and one that ends in a slash stands for all below it.
//
// The copy always uses TLS 1.3, demands the client's certificate, and resumes no
// TLS sessions. To verify certificates yourself, set VerifyConnection or
// VerifyPeerCertificate, with InsecureSkipVerify and tls.RequireAnyClientCert.
func New(config *tls.Config) (*Auth, error) {
	if config == nil || len(config.Certificates) == 0 &&
		config.GetCertificate == nil && config.GetClientCertificate == nil && config.GetConfigForClient == nil {
		return nil, errors.New("mtls: the configuration has no certificate")
	}
	config, err := harden(config)
	if err != nil {
		return nil, err
	}
	if pick := config.GetConfigForClient; pick != nil {
		config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			picked, err := pick(hello)
			if picked != nil && err == nil {
				picked, err = harden(picked)
			}
			if err != nil {
				return nil, fmt.Errorf("%w: %w", errOwnCertificate, err)
			}
			return picked, nil
		}
	}
	return &Auth{config}, nil
}

func harden(given *tls.Config) (*tls.Config, error) {
	config := given.Clone()
	verifies := config.VerifyConnection != nil || config.VerifyPeerCertificate != nil
	switch {
	case config.MaxVersion != 0 && config.MaxVersion < tls.VersionTLS13:
		return nil, errors.New("mtls: MaxVersion rules out TLS 1.3")
	case config.InsecureSkipVerify && !verifies:
		return nil, errors.New("mtls: InsecureSkipVerify needs VerifyConnection or VerifyPeerCertificate in its place")
	case config.RootCAs == nil && config.ClientCAs == nil && !verifies:
		return nil, errors.New("mtls: the configuration trusts no authority: set RootCAs")
	}
	// An empty pool trusts nobody, whereas a nil one trusts the system's list.
	trusted := cmp.Or(config.RootCAs, config.ClientCAs, x509.NewCertPool())
	config.RootCAs, config.ClientCAs = trusted, cmp.Or(config.ClientCAs, trusted)
	if config.ClientAuth != tls.RequireAnyClientCert || !verifies {
		config.ClientAuth = tls.RequireAndVerifyClientCert
	}
	config.MinVersion = tls.VersionTLS13
	config.NextProtos = []string{protocol}
	config.SessionTicketsDisabled = true
	config.GetCertificate = owningUp(config.GetCertificate, len(config.Certificates) > 0)
	return config, nil
}

type certificateGetter = func(*tls.ClientHelloInfo) (*tls.Certificate, error)

// owningUp marks each way in which get, which may be nil, can leave a server with
// no certificate. With hasFixed, TLS has others to fall back on.
func owningUp(get certificateGetter, hasFixed bool) certificateGetter {
	return func(hello *tls.ClientHelloInfo) (cert *tls.Certificate, err error) {
		if get != nil {
			cert, err = get(hello)
		}
		switch {
		case err != nil:
			return nil, fmt.Errorf("%w: %w", errOwnCertificate, err)
		case cert == nil && !hasFixed, cert != nil && (len(cert.Certificate) == 0 || cert.PrivateKey == nil):
			return nil, fmt.Errorf("%w: there is none, or it has no key", errOwnCertificate)
		default:
			return cert, nil
		}
	}
}

// Method implements [msgr.Auth].
func (*Auth) Method() msgr.AuthMethod { return Method }

// Client implements [msgr.Auth].
func (a *Auth) Client(ctx context.Context, peer msgr.AuthPeer) (msgr.ClientAuth, error) {
	config := a.config.Clone()
	if config.GetClientCertificate == nil {
		if len(config.Certificates) == 0 {
			return nil, errors.New("mtls: the configuration has no certificate to dial with: set Certificates or GetClientCertificate")
		}
		config.GetClientCertificate = a.pickCertificate
	}
	if config.ServerName == "" {
		host, _, err := net.SplitHostPort(peer.Dialled)
		if err != nil {
			return nil, fmt.Errorf("mtls: no ServerName, and no host to use for one: %w", err)
		}
		config.ServerName = host
	}
	e := newExchange(peer, config)
	if isURI(config.ServerName) && !config.InsecureSkipVerify {
		e.verifyByURI(config)
	}
	e.start(ctx, tls.Client(&e.pipe, config))
	return client{e}, nil
}

// pickCertificate shows one even if the server asks for another issuer's. crypto/tls would show
// none, and then neither end could say what is wrong with it.
func (a *Auth) pickCertificate(request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
	certs := a.config.Certificates
	suits := func(cert tls.Certificate) bool { return request.SupportsCertificate(&cert) == nil }
	return &certs[max(0, slices.IndexFunc(certs, suits))], nil
}

// Server implements [msgr.Auth].
func (a *Auth) Server(ctx context.Context, peer msgr.AuthPeer) (msgr.ServerAuth, error) {
	e := newExchange(peer, a.config)
	e.start(ctx, tls.Server(&e.pipe, a.config))
	return server{e}, nil
}
