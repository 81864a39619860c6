package multipath

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/asyncmsgr/asyncmsgr/msgr/multipath/internal/frame"
)

// A Policy picks the path for each segment. Both directions of a socket follow
// the dialling side's.
type Policy uint8

const (
	// RoundRobin picks each path in turn.
	RoundRobin = Policy(frame.RoundRobin)
	// MinInflight picks the path with the fewest bytes outstanding.
	MinInflight = Policy(frame.MinInflight)
	// MinLatency picks the path with the lowest heartbeat round trip.
	MinLatency = Policy(frame.MinLatency)
)

var policyNames = [...]struct{ long, short string }{
	RoundRobin:  {"round-robin", "rr"},
	MinInflight: {"min-inflight", "mi"},
	MinLatency:  {"min-latency", "ml"},
}

// ParsePolicy accepts a policy's name, its initials or its number, in any letter
// case and with white space around it.
func ParsePolicy(text string) (Policy, error) {
	word := lowerASCII(strings.TrimSpace(text))
	for i, names := range policyNames {
		if word == names.long || word == names.short || word == strconv.Itoa(i) {
			return Policy(i), nil
		}
	}
	return 0, unknownPolicy(text)
}

// lowerASCII differs from strings.ToLower in that "İ" does not become an i.
func lowerASCII(s string) string {
	return strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			return r - 'A' + 'a'
		}
		return r
	}, s)
}

func unknownPolicy(text string) error {
	choices := make([]string, len(policyNames))
	for i, names := range policyNames {
		choices[i] = fmt.Sprintf("%s (%s, %d)", names.long, names.short, i)
	}
	return fmt.Errorf("multipath: unknown policy %q: the choices are %s", text, strings.Join(choices, ", "))
}

func (p Policy) check() error {
	if int(p) >= len(policyNames) {
		return unknownPolicy(strconv.Itoa(int(p)))
	}
	return nil
}

// String returns the policy's name, such as "round-robin".
func (p Policy) String() string {
	if p.check() != nil {
		return fmt.Sprintf("policy(%d)", uint8(p))
	}
	return policyNames[p].long
}

// Status returns the policy as a status display shows it, such as
// "round-robin (RR: 0)".
func (p Policy) Status() string {
	if p.check() != nil {
		return p.String()
	}
	return fmt.Sprintf("%s (%s: %d)", p, strings.ToUpper(policyNames[p].short), uint8(p))
}

// MarshalText returns the same as String.
func (p Policy) MarshalText() ([]byte, error) { return []byte(p.String()), p.check() }

// UnmarshalText accepts what [ParsePolicy] does.
func (p *Policy) UnmarshalText(text []byte) error {
	parsed, err := ParsePolicy(string(text))
	if err == nil {
		*p = parsed
	}
	return err
}
