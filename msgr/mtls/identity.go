package mtls

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// identify returns the name that a peer goes by.
//
// crypto/x509 holds a URI to an authority's constraints on URIs, a DNS name to those on DNS
// names, and a common name to none. Here any of the three can be the identity, so whichever
// it is must be within the domains that the authority is confined to.
func identify(chains [][]*x509.Certificate) (string, error) {
	leaf := chains[0][0]
	identity := leaf.Subject.CommonName
	if identity == "" && len(leaf.DNSNames) > 0 {
		identity = leaf.DNSNames[0]
	}
	domain := identity
	switch {
	case len(leaf.URIs) > 0:
		identity, domain = leaf.URIs[0].String(), leaf.URIs[0].Hostname()
	case identity == "":
		return "", errors.New("it has no URI, common or DNS name")
	case isURI(identity):
		return "", fmt.Errorf("%q is its common or DNS name, and must be a URI name", identity)
	}

	forbids := func(authority *x509.Certificate) bool { return !permits(authority, domain, len(leaf.URIs) > 0) }
	var objector *x509.Certificate
	for _, chain := range chains {
		i := slices.IndexFunc(chain[1:], forbids)
		if i < 0 {
			return identity, nil
		}
		objector = cmp.Or(objector, chain[1+i])
	}
	return "", fmt.Errorf("its identity %q is outside the name constraints of %q", identity, objector.Subject)
}

func isURI(name string) bool { return strings.Contains(name, "://") }

// permits goes by an authority's domains for URIs or for DNS names, or else by the others.
func permits(authority *x509.Certificate, domain string, ofURI bool) bool {
	permitted, others := authority.PermittedDNSDomains, authority.PermittedURIDomains
	if ofURI {
		permitted, others = others, permitted
	}
	if len(permitted) == 0 {
		permitted = others
	}
	// A constraint with a leading dot covers only what is below it.
	covers := func(constraint string) bool {
		domain, constraint := strings.ToLower(domain), strings.ToLower(constraint)
		return constraint == "" || domain == constraint || strings.HasSuffix(domain, "."+strings.TrimPrefix(constraint, "."))
	}
	excluded := slices.Concat(authority.ExcludedDNSDomains, authority.ExcludedURIDomains)
	return (len(permitted) == 0 || slices.ContainsFunc(permitted, covers)) && !slices.ContainsFunc(excluded, covers)
}
