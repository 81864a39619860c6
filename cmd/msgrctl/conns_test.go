package main

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/cli"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/msgrtest"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

func TestConnsAndTopSayWhoAPeerIsAndWhere(t *testing.T) {
	var conns []conn
	require.NoError(t, json.Unmarshal([]byte(`[
		{"id": 1, "target": "10.0.0.7:0", "state": "open",
		 "peer": {"name": "client.?", "identity": "client.backup", "auth": 2, "secure": true},
		 "socket": {"stack": "rdma", "provider": "shm", "fallback": "verbs: no device", "remote": "10.0.0.7:51234"}},
		{"id": 2, "target": "osd-3:6800", "state": "open",
		 "peer": {"name": "osd.3", "identity": "spiffe://store/osd", "auth": 861097044, "lossless": true},
		 "socket": {"stack": "tcp", "fallback": "the peer dialled with TCP", "remote": "10.0.0.3:6800"}}
	]`), &conns))

	var table strings.Builder
	require.NoError(t, showConns(&table, conns))
	assert.Regexp(t, `1 +client.backup +10.0.0.7:51234 +open +rdma/shm +lossy,secure,cephx `, table.String())
	assert.Regexp(t, `2 +spiffe://store/osd \(osd.3\) +osd-3:6800 via 10.0.0.3:6800 +open +tcp \(fallback\) +lossless,mtls `, table.String())

	top := newReport(sample{}, sample{taken: time.Now(), conns: conns}, rowLimits{conns: 2})
	assert.Regexp(t, `1 +client.backup +open .* rdma/shm +10.0.0.7:51234\n`, top.String())
	assert.Equal(t, "client.backup", top.Conns[0].Identity)
}

func TestAPeerThatCannotBeDialledShowsWithItsError(t *testing.T) {
	r := newAdminRig(t, msgrtest.NewMemory())
	dead, err := r.client.Connect("127.0.0.1:1")
	require.NoError(t, err)
	require.NoError(t, dead.Wait(t.Context()))
	assert.Regexp(t, `\n2 +- +127.0.0.1:1 +backoff .* 1 +.*connection refused\n$`, r.run(cli.OK, "conns"))
	assert.Regexp(t, `ADDRESS\n2 +- +backoff .*127.0.0.1:1\n1 +osd.7 +open `, r.run(cli.OK, "top --count 1 --interval 10ms"))
}

func TestAPeerThatAnswersPingsAndNoCallsShowsAsSlow(t *testing.T) {
	r := newAdminRig(t, tcp.Stack{})
	slow, err := r.client.Connect(r.other)
	require.NoError(t, err)
	stream, err := r.conn.OpenStream(t.Context(), &msgr.Message{})
	require.NoError(t, err, "a stream is not slow for being long")
	defer stream.Close()
	go slow.Call(t.Context(), &msgr.Message{Type: typeHung}) //nolint:errcheck // It ends with the test.

	const age = `1 \([\d.ms]+s\)`
	r.await("top --count 1 --interval 10ms", `ADDRESS\n2 +osd.7 +open +[\d.]+[µm]s +- +`+age+` .*\n1 +osd.7 +open +\S+ +- +1  `)
	r.await("conns", `\n2 +osd.7 .* `+age+` +0 +0 +-\n$`)
	r.await("status", `\ncalls out +2\ncalls in +0, with 0 refused, 0 shed\n`)
	r.await("calls", ` call out +hung\\x1b\[2J +sent `)
}

func TestTopPutsTheConnWithSlowCallsBeforeTheBusy(t *testing.T) {
	r := newAdminRig(t, tcp.Stack{})
	var measured []conn
	require.NoError(t, json.Unmarshal([]byte(r.run(cli.OK, "conns --json")), &measured))
	assert.EqualValues(t, 1, measured[0].EndedCalls)
	assert.Positive(t, measured[0].CallSeconds)

	at := func(seconds uint64) sample {
		busy, slow := conn{State: "open"}, conn{State: "open"}
		busy.ID, busy.BytesSent, busy.EndedCalls, busy.CallSeconds = 1, seconds<<20, 1000*seconds, float64(seconds)
		slow.ID, slow.EndedCalls, slow.CallSeconds = 2, 4*seconds, float64(seconds)
		return sample{taken: time.Unix(int64(seconds), 0), conns: []conn{busy, slow}}
	}
	assert.Regexp(t, `\n2 +- +open +- +250ms +0 .*\n1 +- +open +- +1ms +0 `, newReport(at(5), at(7), rowLimits{conns: 2}).String())
}
