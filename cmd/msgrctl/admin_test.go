package main

import (
	"context"
	"encoding/json"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/cli"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/admin"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/wrlog"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

// typeHung is a call that the server never answers.
const typeHung = 5

// An adminRig is a client with an admin socket, and a server with two addresses.
type adminRig struct {
	t           *testing.T
	client      *msgr.Messenger
	conn        *msgr.Conn
	socket      *admin.Server
	peer, other string
	// retained has what the client receives.
	retained chan *msgr.Message
}

func newAdminRig(t *testing.T, stack msgr.Stack) *adminRig {
	testenv.NoLeaks(t)
	start := func(config msgr.Config) *msgr.Messenger {
		m, err := msgr.New(stack, config)
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, m.Close()) })
		return m
	}
	echo := msgr.DispatcherFunc(func(ctx context.Context, m *msgr.Message) error {
		if m.Type == typeHung {
			<-ctx.Done()
			return nil
		}
		if stream := m.Stream(); stream != nil {
			_, err := io.Copy(stream, stream)
			return err
		}
		return m.Reply(ctx, &msgr.Message{Data: m.Data})
	})
	server := start(msgr.Config{Name: msgr.OSD(7), Dispatcher: echo})
	listen := func() string {
		addr, err := server.Listen("127.0.0.1:0")
		require.NoError(t, err)
		return addr.String()
	}
	r := &adminRig{t: t, peer: listen(), other: listen(), retained: make(chan *msgr.Message, 1)}
	retain := msgr.DispatcherFunc(func(_ context.Context, m *msgr.Message) error {
		m.Retain()
		r.retained <- m
		return nil
	})
	r.client = start(msgr.Config{Name: msgr.Client(1), MeasureTypes: true, Dispatcher: retain, TypeNames: map[msgr.MessageType]string{typeHung: "hung\x1b[2J"}})
	var err error
	r.conn, err = r.client.Connect(r.peer)
	require.NoError(t, err)
	r.call()

	path := testenv.SocketPath(t)
	t.Setenv(socketVariable, path)
	r.socket, err = admin.Listen(path, r.client)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, r.socket.Close()) })
	return r
}

func (r *adminRig) call() {
	reply, err := r.conn.Call(r.t.Context(), &msgr.Message{Data: make([]byte, 2048)})
	require.NoError(r.t, err)
	reply.Release()
}

// run runs a command line, and checks how it ends.
func (r *adminRig) run(want cli.ExitCode, line string) string {
	r.t.Helper()
	var output strings.Builder
	root := newRoot()
	root.SetOut(&output)
	root.SetErr(&output)
	assert.Equal(r.t, want, cli.Run(r.t.Context(), root, strings.Fields(line)), "%s: %s", line, &output)
	return output.String()
}

// await runs a command line until it prints the pattern.
func (r *adminRig) await(line, pattern string) {
	r.t.Helper()
	require.EventuallyWithT(r.t, func(t *assert.CollectT) {
		assert.Regexp(t, pattern, r.run(cli.OK, line))
	}, testenv.Patience, 5*time.Millisecond)
}

func TestAdminCommands(t *testing.T) {
	r := newAdminRig(t, tcp.Stack{})
	r.await("status", `received +1 messages, 2 KiB`)
	r.await("conns", `\n1 +osd.7 +`+r.peer+` +open +tcp +lossy +1 +1 +0 +0 +0 +0 +0 +-\n`)
	r.await("perf AsyncMessenger::Worker-0", `msgr_send_bytes +2048\n`)
	assert.Equal(t, "error\n", r.run(cli.OK, "log-level error"))
	for _, line := range []string{"status", "conns", "perf", "log-level", "run", "top --count 1 --interval 10ms"} {
		assert.True(t, json.Valid([]byte(r.run(cli.OK, line+" --json"))), line)
	}
	assert.Equal(t, "marked down: [1]\n", r.run(cli.OK, "mark-down all"))
	assert.ErrorIs(t, r.conn.Err(), msgr.ErrClosed)
}

func TestAdminFailures(t *testing.T) {
	r := newAdminRig(t, tcp.Stack{})
	for line, cause := range map[string]string{
		"mark-down 9":              "there is no conn 9",
		"multipath show":           "does not use multipath",
		"wrlog dump":               "no work request log",
		"status -s " + t.TempDir(): "connect",
	} {
		assert.Contains(t, r.run(cli.Failed, line), cause)
	}
	for _, line := range []string{"log-level loud", "top --interval 0", "top --conns 999", "status --timeout 0", "run nonsense", "multipath add x"} {
		r.run(cli.BadUsage, line)
	}
	t.Setenv(socketVariable, "")
	assert.Contains(t, r.run(cli.BadUsage, "status"), "--socket")
}

func TestRunPrefersTheLongerCommand(t *testing.T) {
	r := newAdminRig(t, tcp.Stack{})
	for _, prefix := range []string{"scrub", "scrub start"} {
		require.NoError(t, r.socket.Register(admin.Command{
			Prefix: prefix, Help: "a\x1bb", Args: []admin.Arg{{Name: "pool", Optional: true}},
			Run: func(_ context.Context, args admin.Args) (any, error) { return prefix + ":" + args["pool"], nil },
		}))
	}
	assert.Equal(t, `"scrub start:"`+"\n", r.run(cli.OK, "run scrub start"))
	assert.Equal(t, `"scrub:p7"`+"\n", r.run(cli.OK, "run scrub p7"))
	assert.Regexp(t, `scrub start \[POOL\] +a\\x1bb\n`, r.run(cli.OK, "run"))
}

func TestMultipathCommands(t *testing.T) {
	r := newAdminRig(t, multipath.Stack{})
	path := " " + r.peer + " " + r.other
	for _, step := range [][2]string{{"add", "connected"}, {"disconnect", "disconnected"}, {"reconnect", "connected"}} {
		r.run(cli.OK, "multipath "+step[0]+path)
		r.await("multipath show", r.other+` +tcp +`+step[1])
	}
	assert.Contains(t, r.run(cli.OK, "multipath policy ML"), "min-latency (ML: 2)")
	r.await("top --count 1 --interval 10ms", `(?s)\n1 +osd.7 +open +[\d.]+[µm]s .*\n1 +\S*`+r.other+` +connected`)
	assert.NotContains(t, r.run(cli.OK, "multipath remove"+path), r.other)
	assert.Contains(t, r.run(cli.Failed, "multipath policy fastest"), "fastest")
	r.call()
}

func TestRDMACommands(t *testing.T) {
	r := newAdminRig(t, rdma.Stack{Provider: rdma.SHM, WorkRequestLog: true})
	r.await("conns", ` open +rdma/shm `)
	r.await("perf AsyncMessenger::RDMADispatcher", `active_queue_pair +1\n`)
	r.await("wrlog dump", ` recv `)
	r.await("wrlog dump --summary", `recv `)

	oldest := func() uint64 {
		var dumps []wrlog.Dump
		require.NoError(t, json.Unmarshal([]byte(r.run(cli.OK, "wrlog dump --json")), &dumps))
		return dumps[0].Entries[0].Seq
	}
	assert.Zero(t, oldest())
	assert.Equal(t, "logs cleared: 1\n", r.run(cli.OK, "wrlog clear"))
	r.call()
	assert.Positive(t, oldest())
}

func TestTopRatesAndOrder(t *testing.T) {
	at := func(seconds int64, sent ...uint64) sample {
		s := sample{taken: time.Unix(seconds, 0)}
		for i, n := range sent {
			c := conn{State: "open"}
			c.ID, c.MessagesSent, c.BytesSent = msgr.ConnID(i+1), n, 100*n
			s.conns = append(s.conns, c)
		}
		return s
	}
	before, now := at(0, 10, 10, 10), at(2, 12, 50, 10, 8)
	now.conns[2].State = "backoff"
	var got [][3]float64
	for _, row := range newReport(before, now, rowLimits{conns: 3}).Conns {
		got = append(got, [3]float64{float64(row.ID), row.Sent, row.SentBytes})
	}
	assert.Equal(t, [][3]float64{{3, 0, 0}, {2, 20, 2000}, {4, 4, 400}}, got)
	assert.Equal(t, "\x1b[Hµbc\x1b[K\ne\x1b[K\n\x1b[J", redraw("µbcd\ne\nf\n", 4, 3))
}

func TestEveryCommandHasAnExample(t *testing.T) {
	var check func(*cobra.Command)
	check = func(cmd *cobra.Command) {
		assert.Contains(t, cmd.Example, "msgrctl ", cmd.CommandPath())
		for _, sub := range cmd.Commands() {
			check(sub)
		}
	}
	check(newRoot())
}
