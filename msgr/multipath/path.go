package multipath

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
)

const schemeMark = "://"

// word matches the name of a stack, a host or a network interface.
var word = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]*$`)

// A Path is one way to reach a peer, written [stack://][src,]dst.
type Path struct {
	// Stack is a key of [Stack.Stacks]. Empty means the default.
	Stack string
	// Source is the local address to dial from. Zero leaves it to the stack.
	Source netip.Addr
	// Addr is the "host:port" to dial.
	Addr string
}

// ParsePath parses a path such as "10.0.0.2:6800" or
// "rdma://10.0.1.1,10.0.1.2:6801".
func ParsePath(text string) (Path, error) {
	p, err := parsePath(strings.TrimSpace(text))
	if err != nil {
		return Path{}, fmt.Errorf("multipath: path %q: %w; the form is [stack://][src,]host:port", text, err)
	}
	return p, nil
}

func parsePath(text string) (p Path, err error) {
	if stack, rest, ok := strings.Cut(text, schemeMark); ok {
		if !word.MatchString(stack) {
			return p, fmt.Errorf("%q is not a stack's name", stack)
		}
		p.Stack, text = stack, rest
	}
	if source, rest, ok := strings.Cut(text, ","); ok {
		if strings.HasPrefix(source, "[") && strings.HasSuffix(source, "]") {
			source = source[1 : len(source)-1]
		}
		if p.Source, ok = parseIP(source); !ok {
			return p, fmt.Errorf("the source %q is not an IP address", source)
		}
		text = rest
	}
	p.Addr, err = canonical(text)
	return p, err
}

func parseIP(text string) (netip.Addr, bool) {
	ip, err := netip.ParseAddr(text)
	return ip.Unmap(), err == nil && (ip.Zone() == "" || word.MatchString(ip.Zone()))
}

// canonical checks a "host:port", and returns the one spelling of it.
func canonical(addr string) (string, error) {
	host, portText, err := net.SplitHostPort(addr)
	if bad := (*net.AddrError)(nil); errors.As(err, &bad) {
		return "", errors.New(bad.Err)
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil || port == 0 {
		return "", fmt.Errorf("the port %q is not a number from 1 to 65535", portText)
	}
	if ip, ok := parseIP(host); ok {
		host = ip.String()
	} else if word.MatchString(host) {
		host = strings.ToLower(host)
	} else {
		return "", fmt.Errorf("%q is not a host", host)
	}
	return net.JoinHostPort(host, strconv.FormatUint(port, 10)), nil
}

// String returns the path in the form that [ParsePath] accepts.
func (p Path) String() string {
	text := p.Addr
	if p.Source.IsValid() {
		text = p.Source.String() + "," + text
	}
	if p.Stack != "" {
		text = p.Stack + schemeMark + text
	}
	return text
}

// MarshalText returns the same as String.
func (p Path) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText accepts what [ParsePath] does.
func (p *Path) UnmarshalText(text []byte) error {
	parsed, err := ParsePath(string(text))
	if err == nil {
		*p = parsed
	}
	return err
}
