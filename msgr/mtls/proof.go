package mtls

import (
	"crypto/tls"
	"crypto/x509"
	"slices"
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

func identityOf(cert *x509.Certificate) string {
	switch {
	case len(cert.URIs) > 0:
		return cert.URIs[0].String()
	case cert.Subject.CommonName == "" && len(cert.DNSNames) > 0:
		return cert.DNSNames[0]
	default:
		return cert.Subject.CommonName
	}
}

// expiry returns when the peer's certificates would no longer pass: when each of its chains
// has a link that has expired. Now is by the clock that they were checked against.
func expiry(state *tls.ConnectionState, now time.Time) time.Time {
	chains := state.VerifiedChains
	if len(chains) == 0 {
		// The application has verified them, and so has excused any that has expired.
		expired := func(c *x509.Certificate) bool { return now.After(c.NotAfter) }
		chains = append(chains, slices.DeleteFunc(slices.Clone(state.PeerCertificates), expired))
	}
	var ends []time.Time
	for _, chain := range chains {
		if len(chain) == 0 {
			return time.Time{}
		}
		ends = append(ends, slices.MinFunc(chain, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) }).NotAfter)
	}
	return time.Now().Add(slices.MaxFunc(ends, time.Time.Compare).Sub(now))
}
