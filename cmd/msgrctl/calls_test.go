package main

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/cli"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

func TestCallsShowsAStreamUntilItEnds(t *testing.T) {
	r := newAdminRig(t, tcp.Stack{})
	stream, err := r.conn.OpenStream(t.Context(), &msgr.Message{Type: 9})
	require.NoError(t, err)
	r.await("calls", `\n[\d.]+m?s +- +stream out +9 +sent +1 +osd.7 +`+r.peer+` +\d+\n$`)
	assert.Contains(t, r.run(cli.OK, "calls 1 --json"), `"state": "sent"`)
	assert.Contains(t, r.run(cli.Failed, "calls many"), "from 1 to 10000")

	require.NoError(t, stream.Close())
	r.await("calls", `^AGE .* TID\n$`)
}

func TestCallsSaysWhatItLeavesOut(t *testing.T) {
	var output strings.Builder
	require.NoError(t, showCalls(&output, calls{More: 7, Oldest: []msgr.CallInfo{
		{Conn: 4, Peer: "a\x1bb", PeerName: msgr.OSD(2), TID: 5, Type: 3, State: msgr.CallRunning, Abandoned: true, Age: time.Minute, Left: -time.Second},
		{Conn: 6, Peer: "c", Ours: true, State: msgr.CallUnsent, Age: time.Second},
	}}))
	assert.Regexp(t, `\n1m0s +-1s +call in +3 +running, abandoned +4 +osd.2 +a\\x1bb +5\n`+
		`1s +- +call out +0 +unsent +6 +- +c +-\nand 7 more\n$`, output.String())
}
