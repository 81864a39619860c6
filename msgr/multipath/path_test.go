package multipath_test

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/msgr/multipath"
)

var goodPaths = map[string]multipath.Path{
	"10.0.0.2:6800":                 {Addr: "10.0.0.2:6800"},
	"Store-1.example:06800\n":       {Addr: "store-1.example:6800"},
	"rdma://10.0.1.1,10.0.1.2:6801": {Stack: "rdma", Source: netip.MustParseAddr("10.0.1.1"), Addr: "10.0.1.2:6801"},
	"tcp://[::ffff:10.0.0.2]:1":     {Stack: "tcp", Addr: "10.0.0.2:1"},
	"fd00::1,[fd00:0::2]:6800":      {Source: netip.MustParseAddr("fd00::1"), Addr: "[fd00::2]:6800"},
	"[fe80::1%ib0],[fe80::2%ib0]:9": {Source: netip.MustParseAddr("fe80::1%ib0"), Addr: "[fe80::2%ib0]:9"},
}

func TestParsePath(t *testing.T) {
	for text, want := range goodPaths {
		got, err := multipath.ParsePath(text)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	for text, want := range map[string]string{
		"":                          "missing port",
		"10.0.0.2":                  "missing port",
		"10.0.0.2:0":                "from 1 to 65535",
		"10.0.0.2:65536":            "from 1 to 65535",
		":6800":                     `"" is not a host`,
		"a\x1bb:6800":               `"a\x1bb" is not a host`,
		"fd00::2:6800":              "too many colons",
		"://10.0.0.2:6800":          "not a stack's name",
		",10.0.0.2:6800":            "not an IP address",
		"10.0.0.1:5,10.0.0.2:6800":  "not an IP address",
		"10.0.0.1,10.0.0.2,store:1": "is not a host",
	} {
		_, err := multipath.ParsePath(text)
		assert.ErrorContains(t, err, want, "%q", text)
	}
}

func FuzzParsePath(f *testing.F) {
	for text := range goodPaths {
		f.Add(text)
	}
	f.Add("ml")
	f.Fuzz(func(t *testing.T, text string) {
		if policy, err := multipath.ParsePolicy(text); err == nil {
			require.LessOrEqual(t, policy, multipath.MinLatency)
		}
		var path, again multipath.Path
		if path.UnmarshalText([]byte(text)) == nil {
			require.NoError(t, again.UnmarshalText([]byte(path.String())))
			require.Equal(t, path, again)
		}
	})
}
