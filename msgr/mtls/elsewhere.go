package mtls

import (
	"cmp"
	"crypto/tls"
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
	identity, _ := identify(chainsOf(&state)) // It is empty if the chain may not give it.
	return identity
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
	identity, err := identify(chainsOf(&state))
	if err != nil {
		return msgr.Peer{}, fmt.Errorf("%w: %w", ErrUntrusted, err)
	}
	return msgr.Peer{Name: msgr.Name{ID: -1}, Identity: identity, Proof: &proof{state}, Auth: Method, Secure: true, Dialled: true}, nil
}
