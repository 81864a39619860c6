package main

import (
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/asyncmsgr/asyncmsgr/internal/bytesize"
	"github.com/asyncmsgr/asyncmsgr/internal/cli"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/wrlog"
)

// pathSocket is a multipath socket as the daemon sends it. Paths stay text,
// since those of an accepted socket are not all fit to be dialled.
type pathSocket struct {
	multipath.SocketStats
	Paths []pathStats `json:"paths"`
}

type pathStats struct {
	multipath.PathStats
	Path string `json:"path"`
}

func (s pathSocket) peer() string {
	if s.Peer == "" {
		return "from " + s.Remote.String()
	}
	return s.Peer
}

// carries reports whether the socket is the conn's, which goes by one of its paths:
// in a daemon of an older version, the one that opened it.
func (s pathSocket) carries(c conn) bool {
	same := func(local, remote netip.AddrPort) bool { return local == c.Socket.Local && remote == c.Socket.Remote }
	return same(s.Local, s.Remote) || slices.ContainsFunc(s.Paths, func(p pathStats) bool { return p.Info.Remote.IsValid() && same(p.Info.Local, p.Info.Remote) })
}

func newMultipathCommand() *cobra.Command {
	group := &cobra.Command{
		Use:   "multipath",
		Short: "Show and change paths and policies",
		Long: `Show and change paths and policies. Changes are made at the end that dials.
PEER is the address that it connects to, and PATH is [stack://][source,]host:port.`,
		Example: "  msgrctl multipath show -s /run/osd.asok",
	}
	add := func(verb, operands, short, example string, valid cobra.PositionalArgs, argNames ...string) {
		group.AddCommand(adminCommand(&cobra.Command{
			Use: verb + operands, Short: short, Args: valid,
			Example: "  msgrctl multipath " + verb + " -s /run/osd.asok" + example,
		}, "multipath "+verb, argNames, showPaths))
	}
	add("show", "", "List the sockets and their paths", "", cobra.NoArgs)
	add("policy", " POLICY [PEER]", "Set round-robin, min-inflight or min-latency, for one peer or all", " min-latency",
		cobra.RangeArgs(1, 2), "policy", "peer")
	for verb, short := range map[string]string{
		"add":        "Give a peer another path",
		"remove":     "Take a path from a peer",
		"disconnect": "Close a path until it is reconnected",
		"reconnect":  "Dial a path afresh",
	} {
		add(verb, " PEER PATH", short, " 10.0.0.2:6800 rdma://10.0.1.2:6800", cobra.ExactArgs(2), "peer", "path")
	}
	return group
}

func showPaths(w io.Writer, sockets []pathSocket) error {
	table := cli.NewTable(w, "SOCKET", "PEER", "POLICY", "PATH", "STACK", "STATE", "LATENCY", "IN FLIGHT", "SENT", "RECEIVED", "FAILED OVER", "RECONNECTS", "CAUSE")
	for _, s := range sockets {
		for _, p := range s.Paths {
			table.Row(s.ID, s.peer(), s.Policy.Status(), p.Path, transport(p.Info), p.State, latency(p.Latency),
				bytesize.About(p.InFlight), bytesize.About(p.SentBytes), bytesize.About(p.ReceivedBytes), p.FailedOver, p.Reconnects, p.Cause)
		}
	}
	return table.Flush()
}

func newWRLogCommand() *cobra.Command {
	group := &cobra.Command{
		Use:     "wrlog",
		Short:   "Dump and clear the RDMA work request log",
		Example: "  msgrctl wrlog dump -s /run/osd.asok --summary",
	}
	var summary bool
	dump := adminCommand(&cobra.Command{
		Use:     "dump",
		Short:   "Show each device's completed work requests, oldest first",
		Example: "  msgrctl wrlog dump -s /run/osd.asok\n" + group.Example,
		Args:    cobra.NoArgs,
	}, "wrlog dump", nil, func(w io.Writer, dumps []wrlog.Dump) error {
		write := wrlog.Dump.WriteTable
		if summary {
			write = wrlog.Dump.WriteSummary
		}
		var text strings.Builder
		for _, dump := range dumps {
			if err := write(dump, &text); err != nil {
				return err
			}
		}
		return printBody(w, []byte(text.String()))
	})
	dump.Flags().BoolVar(&summary, "summary", false, "print percentiles for each opcode")
	dump.MarkFlagsMutuallyExclusive("summary", "json")
	group.AddCommand(dump, adminCommand(&cobra.Command{
		Use:     "clear",
		Short:   "Empty the logs",
		Example: "  msgrctl wrlog clear -s /run/osd.asok",
		Args:    cobra.NoArgs,
	}, "wrlog clear", nil, func(w io.Writer, reply map[string]int) error {
		_, err := fmt.Fprintln(w, "logs cleared:", reply["cleared_logs"])
		return err
	}))
	return group
}
