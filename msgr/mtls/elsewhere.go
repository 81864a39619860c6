package mtls

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// This file applies the method's rules to TLS connections that are not the messenger's, for a
// service that is also reached by HTTP/2.

// Identity returns the identity of the other end of any TLS connection, or "" if its
// certificate was not verified.
func Identity(state tls.ConnectionState) string {
	if len(state.PeerCertificates) == 0 || len(state.VerifiedChains) == 0 && state.NegotiatedProtocol != protocol {
		return ""
	}
	return identityOf(state.PeerCertificates[0])
}

// VerifyServer holds the server of another TLS connection to the checks that a dial of
// "host:port" would make. It returns what [msgr.Config.Authorize] would then be shown.
func (a *Auth) VerifyServer(state tls.ConnectionState, dialled string) (msgr.Peer, error) {
	if len(state.PeerCertificates) == 0 {
		return msgr.Peer{}, fmt.Errorf("%w: the server has shown none", ErrUntrusted)
	}
	host, _, _ := net.SplitHostPort(dialled)
	state.ServerName, state.VerifiedChains = cmp.Or(a.config.ServerName, host, dialled), nil
	if err := verifyServer(a.config, &state); err != nil {
		return msgr.Peer{}, fmt.Errorf("%w: %w", ErrUntrusted, err)
	}
	identity := identityOf(state.PeerCertificates[0])
	if identity == "" {
		return msgr.Peer{}, fmt.Errorf("%w: it has no URI, common or DNS name", ErrUntrusted)
	}
	return msgr.Peer{Name: msgr.Name{ID: -1}, Identity: identity, Proof: &proof{state}, Auth: Method, Secure: true, Dialled: true}, nil
}

// verifyServer does what crypto/tls would with the configuration, and fills in the verified chains.
func verifyServer(config *tls.Config, state *tls.ConnectionState) (err error) {
	var raw [][]byte
	options := x509.VerifyOptions{Roots: config.RootCAs, DNSName: state.ServerName, Intermediates: x509.NewCertPool()}
	for _, cert := range state.PeerCertificates {
		raw = append(raw, cert.Raw)
		options.Intermediates.AddCert(cert)
	}
	if config.Time != nil {
		options.CurrentTime = config.Time()
	}
	if !config.InsecureSkipVerify {
		state.VerifiedChains, err = state.PeerCertificates[0].Verify(options)
	}
	if err == nil && config.VerifyPeerCertificate != nil {
		err = config.VerifyPeerCertificate(raw, state.VerifiedChains)
	}
	if err == nil && config.VerifyConnection != nil {
		err = config.VerifyConnection(*state)
	}
	return err
}
