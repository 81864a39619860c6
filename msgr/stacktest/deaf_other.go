//go:build !linux

package stacktest

import (
	"net/netip"
	"testing"
)

func deafPort(t *testing.T, _ netip.Addr) string {
	t.Skip("only on Linux can the suite make a port that drops each SYN: set Suite.Unanswered")
	return ""
}
