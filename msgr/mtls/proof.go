package mtls

import (
	"crypto/tls"
	"crypto/x509"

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
