package mtls

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/url"
	"slices"
	"strings"
)

// verifyByURI makes a client's configuration, whose ServerName is a URI, verify the server by
// that. crypto/tls knows only hosts.
func (e *exchange) verifyByURI(config *tls.Config) {
	given := config.Clone()
	config.ServerName, config.InsecureSkipVerify, config.VerifyPeerCertificate = "", true, nil
	config.VerifyConnection = func(state tls.ConnectionState) error {
		state.ServerName = given.ServerName
		err := verifyServer(given, &state)
		e.chains = state.VerifiedChains
		return err
	}
}

// verifyServer does what crypto/tls would with the configuration, and fills in the verified chains.
func verifyServer(config *tls.Config, state *tls.ConnectionState) (err error) {
	if !config.InsecureSkipVerify {
		if state.VerifiedChains, err = verifyChain(config, state.PeerCertificates, state.ServerName); err != nil {
			return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: err}
		}
	}
	if config.VerifyPeerCertificate != nil {
		var raw [][]byte
		for _, cert := range state.PeerCertificates {
			raw = append(raw, cert.Raw)
		}
		err = config.VerifyPeerCertificate(raw, state.VerifiedChains)
	}
	if err == nil && config.VerifyConnection != nil {
		err = config.VerifyConnection(*state)
	}
	return err
}

// verifyChain verifies a server's certificates for a name, which is a host or a URI.
func verifyChain(config *tls.Config, certs []*x509.Certificate, name string) ([][]*x509.Certificate, error) {
	leaf, options := certs[0], x509.VerifyOptions{Roots: config.RootCAs, Intermediates: x509.NewCertPool()}
	for _, cert := range certs[1:] {
		options.Intermediates.AddCert(cert)
	}
	if config.Time != nil {
		options.CurrentTime = config.Time()
	}
	if !isURI(name) {
		options.DNSName = name
	} else if !slices.ContainsFunc(leaf.URIs, func(uri *url.URL) bool { return matchesURI(uri, name) }) {
		return nil, fmt.Errorf("certificate is valid for the URIs %q, not %s", leaf.URIs, name)
	}
	return leaf.Verify(options)
}

// matchesURI takes a name that ends in a slash for all the URIs below it.
func matchesURI(uri *url.URL, name string) bool {
	return uri.String() == name || strings.HasSuffix(name, "/") && strings.HasPrefix(uri.String(), name)
}
