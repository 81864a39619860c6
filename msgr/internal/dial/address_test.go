package dial

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var goodAddresses = map[string]string{
	"10.0.0.2:6800":               "10.0.0.2:6800/0",
	" osd3.example:6800\n":        "osd3.example:6800/0",
	":6800":                       "localhost:6800/0",
	"v2:6800":                     "v2:6800/0",
	"[::1]:6800":                  "[::1]:6800/0",
	"[fe80::1%eth0]:6800":         "[fe80::1%eth0]:6800/0",
	"10.0.0.2:6800/7":             "10.0.0.2:6800/7",
	"v2:10.0.0.2:6800/4294967295": "10.0.0.2:6800/4294967295",
	"v2:[2001:db8::1]:3300/0":     "[2001:db8::1]:3300/0",
	"[v2:10.0.0.2:3300]":          "10.0.0.2:3300/0",
	"[v2:10.0.0.2:3300/0,v1:10.0.0.2:6789/0]":     "10.0.0.2:3300/0",
	"[v1:[::1]:6789/5, v2:[::1]:3300/5]":          "[::1]:3300/5",
	"[v2:mon.example:3300/1,v1:mon.example:6789]": "mon.example:3300/1",
}

func TestAddressesAsPeopleWriteThem(t *testing.T) {
	for text, want := range goodAddresses {
		a, err := Parse(text)
		require.NoError(t, err)
		assert.Equal(t, want, fmt.Sprintf("%s/%d", a.HostPort, a.Nonce), text)
	}
	for text, want := range map[string]string{
		"":                          "not host:port",
		"10.0.0.2":                  "not host:port",
		"v2:10.0.0.2":               "not a number",
		"::1:6800":                  "not host:port",
		"[::1]":                     "not host:port",
		"10.0.0.2:0":                "from 1 to 65535",
		"10.0.0.2:http":             "from 1 to 65535",
		"10.0.0.2:1/x":              "nonce",
		"10.0.0.2:1,10.0.0.3:1":     "several addresses",
		"[v2:a:1,v1:a:2],[v2:b:1]":  "several addresses",
		"v1:10.0.0.2:6789/0":        "msgr1",
		"[v1:10.0.0.2:6789/0]":      "msgr1",
		"rdma://10.0.0.2:6800":      "not host:port",
		"[v2:a:1,v1:a:2] [v2:b:1/]": "several addresses",
	} {
		_, err := Parse(text)
		assert.ErrorContains(t, err, want, text)
	}
}

func FuzzAddress(f *testing.F) {
	for text := range goodAddresses {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if a, err := Parse(text); err == nil && a.Literal.IsValid() && a.Literal.Addr().Zone() == "" {
			again, err := Parse(fmt.Sprintf("v2:%v/%d", a.Literal, a.Nonce))
			require.NoError(t, err)
			require.Equal(t, a.Key(), again.Key())
		}
	})
}
