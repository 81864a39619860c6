package main

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/cli"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv/authtest"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/cephx"
	"github.com/asyncmsgr/asyncmsgr/msgr/compress"
	"github.com/asyncmsgr/asyncmsgr/msgr/mtls"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

// msgrctl runs a command line, checks how it ends, and returns all that it printed.
func msgrctl(t *testing.T, want cli.ExitCode, args ...string) string {
	t.Helper()
	var output strings.Builder
	root := newRoot()
	root.SetOut(&output)
	root.SetErr(&output)
	require.Equal(t, want, cli.Run(t.Context(), root, args), "%q: %s", args, &output)
	return output.String()
}

func startPingee(t *testing.T, stack msgr.Stack, config msgr.Config) string {
	config.Name = msgr.OSD(3)
	m, err := msgr.New(stack, config)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, m.Close()) })
	addr, err := m.Listen("127.0.0.1:0")
	require.NoError(t, err)
	return addr.String()
}

func TestPingShowsWhatWasNegotiated(t *testing.T) {
	testenv.NoLeaks(t)
	addr := startPingee(t, rdma.Stack{Provider: rdma.SHM}, msgr.Config{Compressors: []msgr.Compressor{compress.Snappy{}}})
	output := msgrctl(t, cli.OK, "ping", "v2:"+addr, "--stack=rdma", "-c2", "-i0")
	for _, pattern := range []string{`peer +osd.3 at v2:` + addr, `stack +rdma, shm`, `authentication +none`, `mode +crc`, `compression +snappy`, `keepalive 2: \d`, `2 answered: min \d`} {
		require.Regexp(t, pattern, output)
	}

	var report pingReport
	require.NoError(t, json.Unmarshal([]byte(msgrctl(t, cli.OK, "ping", addr, "--stack=auto", "-c3", "-i0", "--json")), &report))
	times := report.RoundTrips
	require.Equal(t, 3, times.Count)
	require.True(t, 0 < times.Min && times.Min <= times.Mean && times.Mean <= times.Max, "%+v", times)
}

// interrupter cancels a context once the output has a phrase.
type interrupter struct {
	strings.Builder
	after  string
	cancel context.CancelFunc
}

func (i *interrupter) Write(p []byte) (int, error) {
	if strings.Contains(string(p), i.after) {
		i.cancel()
	}
	return i.Builder.Write(p)
}

func TestPingSumsUpWhenInterrupted(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	output, root := &interrupter{after: "keepalive 7", cancel: cancel}, newRoot()
	root.SetOut(output)
	require.Equal(t, cli.OK, cli.Run(ctx, root, []string{"ping", startPingee(t, tcp.Stack{}, msgr.Config{}), "-c0", "-i0"}))
	require.Contains(t, output.String(), "7 answered")
}

func TestKeygenAndPingWithItsKeyring(t *testing.T) {
	path := filepath.Join(t.TempDir(), "keyring")
	said := msgrctl(t, cli.OK, "keygen", "client.a", "osd.3", "--cap", "mon=allow r, allow w", "-o", path)
	require.Contains(t, said, "Ceph takes aes256k keys from 19.2.6 and 20.2.4 on")
	require.Contains(t, msgrctl(t, cli.Failed, "keygen", "client.b", "-o", path), "its keys would be lost")
	info, err := os.Stat(path)
	require.NoError(t, err)
	require.Equal(t, os.FileMode(0o600), info.Mode())
	keys, err := cephx.ReadKeyring(path)
	require.NoError(t, err)
	require.Equal(t, "allow r, allow w", keys["osd.3"].Caps["mon"])
	require.Equal(t, cephx.KeyAES256K, keys["osd.3"].Key.Type())
	require.False(t, keys["osd.3"].Key.Equal(keys["client.a"].Key))

	auth, err := cephx.New("osd.3", keys)
	require.NoError(t, err)
	addr := startPingee(t, tcp.Stack{}, msgr.Config{Auth: []msgr.Auth{auth}, Authorize: func(msgr.Peer) error { return nil }})
	require.Regexp(t, `cephx\nverified as +osd.3\nmode +secure`, msgrctl(t, cli.OK, "ping", addr, "-c1", "-k", path, "-n", "client.a"))
	require.Contains(t, msgrctl(t, cli.Failed, "ping", addr, "-k", path), "give --name one of client.a, osd.3")
	require.Contains(t, msgrctl(t, cli.Failed, "ping", addr), "Give --keyring or --cert")

	old := msgrctl(t, cli.OK, "keygen", "client.a", "--type", "aes")
	require.Regexp(t, `key = AQ.*\n# An aes key is only for`, old)
	require.NoError(t, os.WriteFile(path, []byte(old), 0o600))
	require.Contains(t, msgrctl(t, cli.Failed, "ping", addr, "-k", path), "our key or name is not valid")
}

func TestPingWithACertificateKeepsThePeersNameAsText(t *testing.T) {
	ca, dir := authtest.NewAuthority(t), t.TempDir()
	auth, err := mtls.New(ca.Config("osd\x1b[2J"))
	require.NoError(t, err)
	cert := ca.Issue("client.a")
	key, err := x509.MarshalPKCS8PrivateKey(cert.PrivateKey)
	require.NoError(t, err)
	args := []string{"ping", startPingee(t, tcp.Stack{}, msgr.Config{Auth: []msgr.Auth{auth}}), "-c1"}
	for flag, block := range map[string]*pem.Block{
		"cert": {Type: "CERTIFICATE", Bytes: cert.Leaf.Raw}, "key": {Type: "PRIVATE KEY", Bytes: key}, "ca": {Type: "CERTIFICATE", Bytes: ca.Root.Leaf.Raw},
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, flag), append([]byte("\ufeff"), pem.EncodeToMemory(block)...), 0o600))
		args = append(args, "--"+flag, filepath.Join(dir, flag))
	}
	require.Regexp(t, `mutual TLS\nverified as +osd\\x1b\[2J`, msgrctl(t, cli.OK, args...))
	require.Contains(t, msgrctl(t, cli.Failed, append(args, "--server-name", "other.example")...), "not trusted")
}

func TestPingAndKeygenNameTheCause(t *testing.T) {
	for line, cause := range map[string]string{
		"ping a:b:c":                       "not host, host:port",
		"keygen client.a --type des":       "not one of aes, aes256k",
		"ping v1:127.0.0.1:1":              "msgr1",
		"ping 127.0.0.1:1 --stack udp":     "not one of auto, rdma",
		"ping 127.0.0.1:1 --mode secure":   "needs --keyring or --cert",
		"ping 127.0.0.1:1 --name client.a": "need --keyring",
		"ping 127.0.0.1:1 --cert a":        "must all be set",
		"ping 127.0.0.1:1 -c -1":           "cannot be negative",
		"keygen admin":                     "such as client.admin",
		"keygen client.a --cap mon":        "such as 'mon=allow r'",
	} {
		require.Contains(t, msgrctl(t, cli.BadUsage, strings.Fields(line)...), cause)
	}

	silent, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer silent.Close()
	require.Contains(t, msgrctl(t, cli.Failed, "ping", silent.Addr().String(), "--timeout", "200ms"), "unresponsive")
}

func TestPingTakesAListAndWaitsForNoSilentMonitor(t *testing.T) {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer silent.Close()
	live := startPingee(t, tcp.Stack{}, msgr.Config{})
	list := "[v2:" + silent.Addr().String() + "/0,v1:127.0.0.1:6789/0] " + live
	require.Contains(t, msgrctl(t, cli.OK, "ping", list, "-c1", "--timeout", "1h"), "osd.3 at v2:"+live)
}
