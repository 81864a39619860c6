package doctor

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRedact(t *testing.T) {
	r := newRedactor("osd3.rack.example", "10.0.0.2", "")
	for text, want := range map[string]string{
		"dial 10.0.0.2:7001: refused":                 "dial [address]:7001: refused",
		"to fd00:1::2 or 1:2:3:4:5:6:7:8":             "to [address] or [address]",
		"bind fd00::1: no such address":               "bind [address]: no such address",
		"bind fd00::: no such address":                "bind [address] no such address",
		"to ::ffff:10.0.0.2 and fe80::1%eth0.5":       "to [address] and [address]",
		"GID 00000000000000000000ffff0a000001":        "GID [address]",
		"port 0c:42:a1:12:34:56 of enx0c42a1123456":   "port [address] of enx[address]",
		"OSD3 is osd3.other.example, not osd30":       "[host] is [host], not osd30",
		"rdma: verbs: mlx5_0 port 1, 10 of 4096 left": "rdma: verbs: mlx5_0 port 1, 10 of 4096 left",
	} {
		assert.Equal(t, want, r.text(text))
	}
}

func FuzzRedact(f *testing.F) {
	f.Add("dial ", []byte{10, 0, 0, 2}, ":7001", "host")
	f.Add("[", netip.MustParseAddr("fd00::").AsSlice(), "]", "a(\xff")
	f.Fuzz(func(t *testing.T, before string, ip []byte, after, host string) {
		if addr, ok := netip.AddrFromSlice(ip); ok {
			require.NotContains(t, newRedactor(host).text(before+" "+addr.String()+" "+after), addr.String())
		}
	})
}
