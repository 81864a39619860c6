package mtls

import (
	"crypto/tls"
	"crypto/x509"
	"math"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// ConnectionState returns the outcome of the latest TLS handshake with a peer, which
// has its certificates and their verified chains. They must not be changed. It reports
// false if the peer has not authenticated by this method.
func ConnectionState(peer msgr.Peer) (tls.ConnectionState, bool) {
	p, ok := peer.Proof.(*proof)
	if !ok {
		return tls.ConnectionState{}, false
	}
	return p.state, true
}

type proof struct{ state tls.ConnectionState }

// CheckName allows any, since only the application knows what its certificates' names mean.
func (*proof) CheckName(msgr.Name) error { return nil }

// chainsOf returns the chains by which the peer was trusted, each from its own certificate up.
func chainsOf(state *tls.ConnectionState) [][]*x509.Certificate {
	if len(state.VerifiedChains) > 0 {
		return state.VerifiedChains
	}
	return [][]*x509.Certificate{state.PeerCertificates} // The application has verified them.
}

// expiry returns when each of the chains will have a link that has expired. Now is by
// the clock that they were checked against. A link that has expired already has been excused
// by the application's own verifier.
func expiry(chains [][]*x509.Certificate, now time.Time) time.Time {
	var longest time.Duration
	for _, chain := range chains {
		left := time.Duration(math.MaxInt64)
		for _, cert := range chain {
			if !now.After(cert.NotAfter) {
				left = min(left, cert.NotAfter.Sub(now))
			}
		}
		longest = max(longest, left)
	}
	return time.Now().Add(longest)
}
