package main

import (
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/asyncmsgr/asyncmsgr/internal/bytesize"
	"github.com/asyncmsgr/asyncmsgr/internal/cli"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// holders is what the daemon sends: the largest, and the sum of the rest.
type holders struct {
	Largest []msgr.Holder `json:"holders"`
	More    int           `json:"more_holders"`
	Rest    msgr.Throttle `json:"more_held"`
}

func newHoldersCommand() *cobra.Command {
	return adminCommand(&cobra.Command{
		Use:   "holders",
		Short: "Show which messages take a messenger's room, and why",
		Long: `Show which messages take a messenger's room: a row for each conn, state and
message type, up to the 100 largest. A row that is "retained", and only gets
older, is a forgotten Release.`,
		Example: "  msgrctl holders -s /run/osd.asok",
		Args:    cobra.NoArgs,
	}, "holders", nil, showHolders)
}

func showHolders(w io.Writer, h holders) error {
	table := cli.NewTable(w, "CONN", "ADDRESS", "STATE", "TYPE", "MESSAGES", "BYTES", "OLDEST")
	for _, holder := range h.Largest {
		var messageType, oldest string
		if holder.State != msgr.HoldArriving && holder.State != msgr.HoldUnacknowledged {
			messageType, oldest = typeLabel(holder.Type, holder.TypeName), holder.Oldest.Round(time.Millisecond).String()
		}
		table.Row(holder.Conn, holder.Peer, holder.State, messageType, holder.Messages, bytesize.About(holder.Bytes), oldest)
	}
	if err := table.Flush(); err != nil || h.More == 0 {
		return err
	}
	_, err := fmt.Fprintf(w, "and %d more, with %d messages of %s\n", h.More, h.Rest.Messages, bytesize.About(h.Rest.Bytes))
	return err
}
