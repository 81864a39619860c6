// Package monhost reads a list of monitors as Ceph's option mon_host spells it,
// and finds one of them that answers.
package monhost

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

const (
	// The ports on which a monitor speaks each protocol, unless told otherwise.
	msgr2Port = "3300"
	msgr1Port = "6789"

	maxAddrs = 64
)

// Parse returns the msgr2 addresses in some lists, in order and once each, in the
// form that a messenger dials. It resolves no name.
//
// Commas, semicolons or spaces part the monitors. Each is an address, or several
// in brackets: [v2:10.0.0.1:3300/0,v1:10.0.0.1:6789/0]. An address is a name or an
// IP address, with an optional protocol, port and nonce.
func Parse(lists ...string) ([]string, error) {
	var p parser
	for _, list := range lists {
		if err := p.list(list); err != nil {
			return nil, err
		}
	}
	switch {
	case len(p.addrs) > 0:
		return p.addrs, nil
	case p.sawMsgr1:
		return nil, fmt.Errorf("%w: only msgr1 addresses are listed, and this end speaks msgr2: give the v2 ones", msgr.ErrIncompatible)
	default:
		return nil, errors.New("no address is listed")
	}
}

type parser struct {
	addrs    []string
	sawMsgr1 bool
}

func (p *parser) list(text string) error {
	monitors, err := split(text)
	if err != nil {
		return err
	}
	for _, monitor := range monitors {
		addrs := []string{monitor}
		if inside, ok := unbracket(monitor); ok && !isIPv6(inside) {
			addrs = strings.FieldsFunc(inside, isSeparator)
		}
		for _, addr := range addrs {
			if err := p.address(addr); err != nil {
				return fmt.Errorf("address %q: %w", addr, err)
			}
		}
	}
	return nil
}

// isSeparator includes the quotes that a value keeps when it is cut from a file.
func isSeparator(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(`,;"'`, r) }

// split cuts at the separators that are outside brackets, and between two
// brackets that touch.
func split(text string) (parts []string, err error) {
	depth, start := 0, 0
	text = strings.ReplaceAll(text, "][", "] [") + " "
	for i, r := range text {
		switch {
		case r == '[':
			depth++
		case r == ']' && depth == 0:
			return nil, fmt.Errorf("%q has a ] with no [", text[start:i+1])
		case r == ']':
			depth--
		case depth == 0 && isSeparator(r):
			if start < i {
				parts = append(parts, text[start:i])
			}
			start = i + len(string(r))
		}
	}
	if depth > 0 {
		return nil, fmt.Errorf("%q has a [ with no ]", strings.TrimSpace(text[start:]))
	}
	return parts, nil
}

func unbracket(text string) (inside string, ok bool) {
	inside, opens := strings.CutPrefix(text, "[")
	inside, closes := strings.CutSuffix(inside, "]")
	return inside, opens && closes
}

var (
	// After "v2:", digits alone are the port of a host that is named v2.
	protocolPrefix = regexp.MustCompile(`^(v1|v2|any):\d*[^\d/]`)
	hostName       = regexp.MustCompile(`^[\w.-]*$`)
)

func isIPv6(text string) bool {
	ip, err := netip.ParseAddr(text)
	return err == nil && ip.Is6() && hostName.MatchString(ip.Zone())
}

func (p *parser) address(text string) error {
	protocol := "any"
	if protocolPrefix.MatchString(text) {
		protocol, text, _ = strings.Cut(text, ":")
	}
	text, nonce, hasNonce := strings.Cut(text, "/")
	if hasNonce {
		n, err := strconv.ParseUint(nonce, 10, 32)
		if err != nil {
			return fmt.Errorf("the nonce %q is not a 32-bit number", nonce)
		}
		nonce = strings.TrimSuffix(fmt.Sprint("/", n), "/0")
	}
	host, port, err := splitHostPort(text)
	if err != nil {
		return err
	}
	if protocol == "v1" {
		p.sawMsgr1 = true
		return nil
	}
	ports := []string{port}
	if protocol == "any" && port == msgr1Port {
		// Ceph takes this for msgr1. Such a monitor usually has the other port too.
		ports = append(ports, msgr2Port)
	}
	for _, port := range ports {
		if addr := net.JoinHostPort(host, port) + nonce; !slices.Contains(p.addrs, addr) {
			p.addrs = append(p.addrs, addr)
		}
	}
	if len(p.addrs) > maxAddrs {
		return fmt.Errorf("at most %d addresses may be listed", maxAddrs)
	}
	return nil
}

func splitHostPort(text string) (host, port string, err error) {
	if inside, ok := unbracket(text); ok && isIPv6(inside) {
		return inside, msgr2Port, nil
	}
	if isIPv6(text) || text != "" && hostName.MatchString(text) {
		return text, msgr2Port, nil
	}
	host, port, err = net.SplitHostPort(text)
	if err != nil || !isIPv6(host) && !hostName.MatchString(host) {
		return "", "", errors.New("it is not host, host:port, [IPv6]:port or v2:host:port/nonce")
	}
	n, err := strconv.ParseUint(port, 10, 16)
	if err != nil || n == 0 {
		return "", "", fmt.Errorf("the port %q is not a number from 1 to 65535", port)
	}
	return host, strconv.FormatUint(n, 10), nil
}
