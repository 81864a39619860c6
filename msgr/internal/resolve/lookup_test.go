package resolve

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"
)

// The resolver takes this text as it would a name's line in /etc/hosts.
func TestALookUpKeepsTheZone(t *testing.T) {
	ips, err := addrsOf(t.Context(), "fe80::1%eth7")
	require.NoError(t, err)
	require.Equal(t, []netip.Addr{netip.MustParseAddr("fe80::1%eth7")}, ips)
}
