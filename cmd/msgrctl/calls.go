package main

import (
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/asyncmsgr/asyncmsgr/internal/cli"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// calls is what the daemon sends: the oldest, and the number of the rest.
type calls struct {
	Oldest []msgr.CallInfo `json:"calls"`
	More   int             `json:"more_calls"`
}

func newCallsCommand() *cobra.Command {
	return adminCommand(&cobra.Command{
		Use:   "calls [LIMIT]",
		Short: "List the oldest calls and streams in progress",
		Long: `List the oldest calls and streams in progress, the messenger's own and its
peers': 100 of them, or up to LIMIT, which is at most 10000. A call has the
same TID at both ends, so it can be followed to the peer.`,
		Example: `  msgrctl calls -s /run/osd.asok
  msgrctl calls -s /run/osd.asok 5 --json`,
		Args: cobra.MaximumNArgs(1),
	}, "calls", []string{"limit"}, showCalls)
}

func showCalls(w io.Writer, c calls) error {
	table := cli.NewTable(w, "AGE", "LEFT", "WHAT", "TYPE", "STATE", "CONN", "PEER", "ADDRESS", "TID")
	for _, k := range c.Oldest {
		var left, peer, tid string
		if k.Left != 0 {
			left = k.Left.Round(time.Millisecond).String()
		}
		if k.PeerName.Type != 0 {
			peer = k.PeerName.String()
		}
		if k.TID != 0 {
			tid = fmt.Sprint(k.TID)
		}
		state := string(k.State)
		if k.Abandoned {
			state += ", abandoned"
		}
		table.Row(k.Age.Round(time.Millisecond), left, whatCall(k), typeLabel(k.Type, k.TypeName), state, k.Conn, peer, k.Peer, tid)
	}
	if err := table.Flush(); err != nil || c.More == 0 {
		return err
	}
	_, err := fmt.Fprintf(w, "and %d more\n", c.More)
	return err
}

func whatCall(k msgr.CallInfo) string {
	what := "call"
	if k.Stream {
		what = "stream"
	}
	if k.Ours {
		return what + " out"
	}
	return what + " in"
}
