package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/cli"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

func TestHoldersFindsAForgottenRelease(t *testing.T) {
	r := newAdminRig(t, tcp.Stack{})
	self, err := r.client.Self()
	require.NoError(t, err)
	require.NoError(t, self.Send(t.Context(), &msgr.Message{Type: 42, Data: make([]byte, 4096)}))
	kept := <-r.retained
	r.await("holders", `\n2 +self +retained +42 +1 +4 KiB +[\d.]+m?s\n$`)
	assert.Contains(t, r.run(cli.OK, "holders --json"), `"state": "retained"`)

	kept.Release()
	r.await("holders", `^CONN .* OLDEST\n$`)
}

func TestHoldersSaysWhatItLeavesOut(t *testing.T) {
	var output strings.Builder
	require.NoError(t, showHolders(&output, holders{
		Largest: []msgr.Holder{{Conn: 4, Peer: "a\x1bb", State: msgr.HoldArriving, Throttle: msgr.Throttle{Bytes: 1 << 20, Messages: 1}}},
		More:    7, Rest: msgr.Throttle{Bytes: 2048, Messages: 9},
	}))
	assert.Regexp(t, `\n4 +a\\x1bb +arriving +- +1 +1 MiB +-\nand 7 more, with 9 messages of 2 KiB\n$`, output.String())
}
