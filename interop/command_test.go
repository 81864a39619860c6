package interop

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/cephx"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

// built holds the project's programs, each compiled when first needed.
var built struct {
	sync.Mutex
	dir string
}

func TestMain(m *testing.M) {
	defer func() { _ = os.RemoveAll(built.dir) }()
	m.Run()
}

// build returns the path of one of the project's programs.
func build(t *testing.T, dir string) string {
	built.Lock()
	defer built.Unlock()
	if built.dir == "" {
		var err error
		built.dir, err = os.MkdirTemp("", "interop") //nolint:usetesting // It outlives the test.
		require.NoError(t, err)
	}
	program := filepath.Join(built.dir, filepath.Base(dir))
	if _, err := os.Stat(program); err != nil {
		run(t, "go", "build", "-o", program, "../"+dir)
	}
	return program
}

// keyType returns the type of key that a new cluster of this Ceph takes.
func keyType(t *testing.T) cephx.KeyType {
	if bytes.Contains(run(t, "sh", "-c", "ceph-authtool --help 2>&1 || true"), []byte("--key-type")) {
		return cephx.KeyAES256K
	}
	return cephx.KeyAES
}

func newKey(t *testing.T) cephx.Key {
	key, err := cephx.NewKey(keyType(t))
	require.NoError(t, err)
	return key
}

func saveKeyring(t *testing.T, path string, keyring cephx.Keyring) {
	text, err := keyring.Encode()
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, text, 0o600))
}

func writeKeyring(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "keyring")
	saveKeyring(t, path, cephx.Keyring{"client.admin": {Key: newKey(t)}})
	return path
}

// servePing starts a server that answers pings with what it knows of the client,
// and returns the arguments with which `ceph` pings it.
func servePing(t *testing.T, stack msgr.Stack, host string, config msgr.Config) []string {
	var mux msgr.Mux
	mux.HandleFunc(typePing, func(ctx context.Context, m *msgr.Message) error {
		peer := m.Conn().Peer()
		answer := fmt.Sprintf(`{"identity": %q, "secure": %t}`, peer.Identity, peer.Secure)
		return m.Reply(ctx, &msgr.Message{Type: typePing, Version: 1, Front: encode(answer)})
	})
	config.Name, config.Policy, config.Dispatcher = msgr.Mon(0), msgr.StatelessServer, &mux
	m := newMessenger(t, stack, config)
	m.OtherProtocols() // The server now waits for each client to speak first.
	addr, err := m.Listen(net.JoinHostPort(host, "0"))
	require.NoError(t, err)
	return []string{"--conf", "/dev/null", "--log-file", "/dev/null", "-m", "[v2:" + addr.String() + "]", "ping", "mon.a"}
}

func TestCephPingReachesOurServer(t *testing.T) {
	needCeph(t)
	args := servePing(t, tcp.Stack{}, "127.0.0.1", msgr.Config{})
	keyring := writeKeyring(t) // Ceph 20 wants one even with no authentication.
	args = append(args, "--auth-client-required", "none", "--keyring", keyring)
	require.JSONEq(t, `{"identity": "", "secure": false}`, string(run(t, "ceph", args...)))

	rejected := make(chan error, 1)
	config := msgr.Config{Auth: []msgr.Auth{newCephx(t, "mon.", keyring)}, Trace: func(trace msgr.Trace) {
		if trace.Kind == msgr.TraceRejected && len(rejected) == 0 {
			rejected <- trace.Err
		}
	}, Loops: 1}
	for mode, secure := range map[msgr.Mode]bool{msgr.ModeSecure: true, msgr.ModeCRC: false} {
		config.Mode = mode
		args = servePing(t, tcp.Stack{}, "127.0.0.1", config)
		answer := run(t, "ceph", append(args, "--keyring", keyring)...)
		require.JSONEq(t, fmt.Sprintf(`{"identity": "client.admin", "secure": %t}`, secure), string(answer))
	}

	wrong := exec.CommandContext(t.Context(), "ceph", append(args, "--keyring", writeKeyring(t))...)
	require.NoError(t, wrong.Start())
	require.ErrorIs(t, testenv.Receive(t, rejected), cephx.ErrWrongKey)
	_ = wrong.Process.Kill() // It would wait for its time-out.
	require.Error(t, wrong.Wait())
}

func TestOurCommandsOnAClusterWithOurKeyring(t *testing.T) {
	needCeph(t)
	msgrctl, c := build(t, "cmd/msgrctl"), newCluster(t, "127.0.0.1", "cephx")
	keyring, awkward := c.path("keyring"), c.path("awkward")
	run(t, msgrctl, "keygen", "--type", keyType(t).String(), "client.a", "osd.1", "--cap", `mon=allow r; allow command "#"`, "-o", awkward)
	written, err := cephx.ReadKeyring(awkward)
	require.NoError(t, err)
	listed, err := cephx.ParseKeyring(run(t, "ceph-authtool", "--list", awkward))
	require.NoError(t, err)
	require.Equal(t, written, listed)

	run(t, msgrctl, "keygen", "--type", keyType(t).String(), "client.admin", "mon.", "--cap", "mon=allow *", "-o", keyring)
	c.startMonitor()
	require.Contains(t, string(run(t, build(t, "examples/cephstatus"), "-keyring", keyring, c.monitor)), "id:     "+c.fsid())
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer silent.Close()
	monitors := fmt.Sprintf("[v2:%v/0,v1:%[1]v/0] [v2:%v/0]", silent.Addr(), c.monitor)
	ping := string(run(t, msgrctl, "ping", monitors, "--monitor", monitors, "--timeout", "1h", "--keyring", keyring, "--count", "3", "--interval", "0"))
	for _, want := range []string{"mon.0 at v2:" + c.monitor, "as Ceph speaks it", "cephx", "secure", "3 answered"} {
		require.Contains(t, ping, want)
	}
}
