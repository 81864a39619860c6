package admin_test

import (
	"context"
	"encoding/json"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/asok"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/admin"
	"github.com/asyncmsgr/asyncmsgr/msgr/msgrtest"
)

// A daemon is a messenger that has answered three calls of five bytes.
type daemon struct {
	t         *testing.T
	stack     msgr.Stack
	messenger *msgr.Messenger
	server    *admin.Server
	path      string
	client    *msgr.Conn
	// retained has the one-way messages that it has received.
	retained chan *msgr.Message
}

func newDaemon(t *testing.T) *daemon {
	testenv.NoLeaks(t)
	stack := msgrtest.NewMemory()
	start := func(config msgr.Config) *msgr.Messenger {
		m, err := msgr.New(stack, config)
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, m.Close()) })
		return m
	}
	d := &daemon{t: t, stack: stack, path: testenv.SocketPath(t), retained: make(chan *msgr.Message)}
	echo := msgr.DispatcherFunc(func(ctx context.Context, m *msgr.Message) error {
		if !m.IsCall() {
			m.Retain()
			d.retained <- m
			return nil
		}
		return m.Reply(ctx, &msgr.Message{Type: m.Type, Data: m.Data})
	})
	d.messenger = start(msgr.Config{Name: msgr.OSD(3), Dispatcher: echo})
	addr, err := d.messenger.Listen("127.0.0.1:0")
	require.NoError(t, err)
	d.client, err = start(msgr.Config{}).Connect(addr.String())
	require.NoError(t, err)
	for range 3 {
		reply, err := d.client.Call(t.Context(), &msgr.Message{Data: []byte("hello")})
		require.NoError(t, err)
		reply.Release()
	}
	require.Eventually(t, func() bool {
		stats := d.messenger.Stats()
		return stats.MessagesSent == 3 && stats.MessagesReceived == 3
	}, testenv.Patience, time.Millisecond)

	d.server, err = admin.Listen(d.path, d.messenger)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, d.server.Close()) })
	require.NoError(t, d.server.Register(admin.Command{
		Prefix: "say back", Help: "repeat the arguments", Args: []admin.Arg{{Name: "first"}, {Name: "second", Optional: true}},
		Run: func(_ context.Context, args admin.Args) (any, error) { return args, nil },
	}))
	return d
}

func (d *daemon) call(prefix string, args admin.Args) (string, error) {
	body, err := asok.Call(d.t.Context(), d.path, asok.Request{Prefix: prefix, Args: args})
	return string(body), err
}

func (d *daemon) mustCall(prefix string, args admin.Args) string {
	body, err := d.call(prefix, args)
	require.NoError(d.t, err)
	return body
}

func TestCephReadsOurCounters(t *testing.T) {
	if _, err := exec.LookPath("ceph"); err != nil {
		testenv.Missing(t, "ceph", "the ceph command is not installed")
	}
	d := newDaemon(t)
	ceph := func(words ...string) (string, error) {
		output, err := exec.CommandContext(t.Context(), "ceph", append([]string{"--admin-daemon", d.path}, words...)...).CombinedOutput()
		return string(output), err
	}
	dump, err := ceph("perf", "dump")
	require.NoError(t, err, dump)
	var sections map[string]map[string]uint64
	require.NoError(t, json.Unmarshal([]byte(dump), &sections))
	assert.Equal(t, map[string]uint64{
		"msgr_recv_messages": 3, "msgr_recv_bytes": 15, "msgr_send_messages": 3, "msgr_send_bytes": 15,
		"msgr_active_connections": 1, "msgr_created_connections": 1,
	}, sections["AsyncMessenger::Worker-0"])

	said, err := ceph("say", "back", "one")
	require.NoError(t, err, said)
	assert.JSONEq(t, `{"first": "one"}`, said)

	refusal, _ := ceph("mark-down", "99")
	assert.Contains(t, refusal, "ERROR: (2) No such file or directory\nthere is no conn 99")
}

func TestSchemaDescribesEachCounter(t *testing.T) {
	d := newDaemon(t)
	var dump map[string]map[string]uint64
	var schema map[string]map[string]struct{ Description string }
	require.NoError(t, json.Unmarshal([]byte(d.mustCall("perf dump", nil)), &dump))
	require.NoError(t, json.Unmarshal([]byte(d.mustCall("perf schema", nil)), &schema))
	require.Contains(t, dump, "loop-0")
	for section, values := range dump {
		for name := range values {
			assert.NotEmpty(t, schema[section][name].Description, "%s %s", section, name)
		}
	}
	one := d.mustCall("perf dump", admin.Args{"logger": "messenger", "counter": "faults", "format": "json"})
	assert.JSONEq(t, `{"messenger": {"faults": 0}}`, one)
	assert.NotContains(t, one, " ", "the format json is compact")
}

func TestCommandsActOnTheMessenger(t *testing.T) {
	d := newDaemon(t)
	assert.JSONEq(t, `{"log_level": "warn"}`, d.mustCall("log-level", admin.Args{"level": "WARN"}))
	assert.Equal(t, zerolog.WarnLevel, d.messenger.LogLevel())

	assert.JSONEq(t, `{"marked_down": [1]}`, d.mustCall("mark-down", admin.Args{"conn": "1"}))
	require.NoError(t, d.client.Wait(t.Context()))
	assert.ErrorIs(t, d.client.Err(), msgr.ErrReset)
}

func TestBadRequestsAreExplained(t *testing.T) {
	d := newDaemon(t)
	for _, c := range []struct {
		prefix string
		args   admin.Args
		errno  syscall.Errno
		cause  string
	}{
		{"nonsense", nil, syscall.EINVAL, `no command "nonsense"`},
		{"say back", nil, syscall.EINVAL, `needs the argument "first"`},
		{"status", admin.Args{"x": "y"}, syscall.EINVAL, `takes no argument "x"`},
		{"status", admin.Args{"format": "xml"}, syscall.EINVAL, "json or json-pretty"},
		{"log-level", admin.Args{"level": ""}, syscall.EINVAL, "must be one of trace"},
		{"log-level", admin.Args{"level": "99"}, syscall.EINVAL, "must be one of trace"},
		{"mark-down", admin.Args{"conn": "-1"}, syscall.EINVAL, "not the number of a conn"},
		{"ping", admin.Args{"conns": strings.Repeat("1,", 300) + "1"}, syscall.EINVAL, "at most 256"},
		{"perf dump", admin.Args{"logger": "none"}, syscall.ENOENT, "no counter matches"},
		{"multipath show", nil, syscall.EOPNOTSUPP, "does not use multipath"},
		{"wrlog clear", nil, syscall.EOPNOTSUPP, "no work request log"},
		{"say back", admin.Args{"first": strings.Repeat("x", 70_000)}, syscall.EINVAL, "longer than"},
	} {
		_, err := d.call(c.prefix, c.args)
		assert.ErrorIs(t, err, c.errno, c.cause)
		assert.ErrorContains(t, err, c.cause)
	}
}

func TestRepliesAreSafeToPrint(t *testing.T) {
	const text = "<\x1b\u009b\u202e\U000e0001é>"
	body := newDaemon(t).mustCall("say back", admin.Args{"first": text})
	assert.Contains(t, body, `"<\u001b\u009b\u202e\udb40\udc01é>"`)
	var said admin.Args
	require.NoError(t, json.Unmarshal([]byte(body), &said))
	assert.Equal(t, text, said["first"])
}

func TestRegisterChecksCommands(t *testing.T) {
	d := newDaemon(t)
	run := func(context.Context, admin.Args) (any, error) { return nil, nil }
	for cause, command := range map[string]admin.Command{
		"already":         {Prefix: "status", Run: run},
		"no Run":          {Prefix: "a"},
		"not a word":      {Prefix: "a  b", Run: run},
		`named "format"`:  {Prefix: "a", Run: run, Args: []admin.Arg{{Name: "format"}}},
		"an optional one": {Prefix: "a", Run: run, Args: []admin.Arg{{Name: "x", Optional: true}, {Name: "y"}}},
	} {
		assert.ErrorContains(t, d.server.Register(command), cause)
	}
}

func TestCloseEndsClientsAndCommands(t *testing.T) {
	d := newDaemon(t)
	started, ended := make(chan struct{}), make(chan error)
	require.NoError(t, d.server.Register(admin.Command{Prefix: "wait", Run: func(ctx context.Context, _ admin.Args) (any, error) {
		close(started)
		<-ctx.Done()
		return nil, ctx.Err()
	}}))
	silent, err := net.Dial("unix", d.path)
	require.NoError(t, err)
	defer silent.Close()
	go func() {
		_, err := d.call("wait", nil)
		ended <- err
	}()
	testenv.Receive(t, started)
	d.mustCall("status", nil) // Neither holds up another client.

	require.NoError(t, d.server.Close())
	assert.Error(t, testenv.Receive(t, ended))
	assert.NoFileExists(t, d.path)
}

func TestOnlyAStaleSocketIsReplaced(t *testing.T) {
	d := newDaemon(t)
	file := testenv.SocketPath(t)
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	for path, cause := range map[string]string{
		d.path: "in use", file: "in use", "@abstract": "not the path", "/" + strings.Repeat("x", 107): "may have 107",
	} {
		_, err := admin.Listen(path, d.messenger)
		assert.ErrorContains(t, err, cause)
	}
	assert.FileExists(t, file)
	d.mustCall("status", nil)

	stale, err := net.ListenUnix("unix", &net.UnixAddr{Name: testenv.SocketPath(t)})
	require.NoError(t, err)
	stale.SetUnlinkOnClose(false)
	require.NoError(t, stale.Close())
	server, err := admin.Listen(stale.Addr().String(), d.messenger)
	require.NoError(t, err)
	assert.NoError(t, server.Close())
}
