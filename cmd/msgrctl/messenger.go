package main

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/asyncmsgr/asyncmsgr/internal/asok"
	"github.com/asyncmsgr/asyncmsgr/internal/bytesize"
	"github.com/asyncmsgr/asyncmsgr/internal/cli"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// status and conn are what the daemon sends. Names and states stay text, so that
// a newer daemon's can be shown too.
type status struct {
	msgr.Stats
	Name     string   `json:"name"`
	PID      int      `json:"pid"`
	Addrs    []string `json:"addrs"`
	LogLevel string   `json:"log_level"`
}

type conn struct {
	msgr.ConnStats
	OldestCall time.Duration `json:"oldest_call_ns"`
	State      string        `json:"state"`
	Peer       struct {
		Name     string          `json:"name"`
		Identity string          `json:"identity"`
		Auth     msgr.AuthMethod `json:"auth"`
		Lossless bool            `json:"lossless"`
		Secure   bool            `json:"secure"`
	} `json:"peer"`
}

// claimedName is what the peer calls itself, once the conn has been open.
func (c conn) claimedName() string {
	if c.Socket.Stack == "" {
		return ""
	}
	return c.Peer.Name
}

// name is the peer's verified identity, and its claimed name if that says more.
func (c conn) name() string {
	switch peer := c.Peer; {
	case peer.Identity == "":
		return c.claimedName()
	case peer.Identity == peer.Name || strings.HasSuffix(peer.Name, ".?"):
		return peer.Identity
	default:
		return fmt.Sprintf("%s (%s)", peer.Identity, peer.Name)
	}
}

// address is the peer's, with the socket's far end if that is another.
func (c conn) address() string {
	switch remote := c.Socket.Remote; {
	case remote.Port() == 0 || remote.String() == c.Target:
		return c.Target
	case strings.HasSuffix(c.Target, ":0"): // The peer does not listen.
		return remote.String()
	default:
		return fmt.Sprintf("%s via %v", c.Target, remote)
	}
}

func (c conn) mode() string {
	mode := "lossy"
	if c.Peer.Lossless {
		mode = "lossless"
	}
	if c.Peer.Secure {
		mode += ",secure"
	}
	if c.Peer.Auth != 0 && c.Peer.Auth != msgr.AuthNone().Method() {
		mode += "," + c.Peer.Auth.String()
	}
	return mode
}

func newStatusCommand() *cobra.Command {
	return adminCommand(&cobra.Command{
		Use:     "status",
		Short:   "Show a messenger's addresses, traffic, queues, calls and faults",
		Example: "  msgrctl status -s /run/osd.asok",
		Args:    cobra.NoArgs,
	}, "status", nil, showStatus)
}

func showStatus(w io.Writer, s status) error {
	table := cli.NewTable(w)
	table.Row("messenger", fmt.Sprintf("%s, process %d", s.Name, s.PID))
	table.Row("loops", len(s.Loops))
	table.Row("listening", strings.Join(s.Addrs, " "))
	table.Row("conns", fmt.Sprintf("%d, %d open, %d ever", s.Conns, s.OpenConns, s.CreatedConns))
	table.Row("sent", fmt.Sprintf("%d messages, %s", s.MessagesSent, bytesize.About(s.BytesSent)))
	table.Row("received", fmt.Sprintf("%d messages, %s", s.MessagesReceived, bytesize.About(s.BytesReceived)))
	table.Row("send queue", queue(s.SendQueue))
	table.Row("receive queue", queue(s.ReceiveQueue))
	table.Row("calls out", s.Calls)
	table.Row("calls in", fmt.Sprintf("%s, with %d refused, %d shed", inProgress(s.Serving, s.OldestServing), s.Refused, s.Shed))
	table.Row("faults", fmt.Sprintf("%d, with %d reconnects, %d remote resets, %d sockets rejected", s.Faults, s.Reconnects, s.RemoteResets, s.Rejected))
	table.Row("probes", s.Probes)
	table.Row("pool", fmt.Sprintf("%s in use, %s mapped, of %s", bytesize.About(s.Pool.InUseBytes), bytesize.About(s.Pool.MappedBytes), bytesize.About(s.Pool.MaxBytes)))
	table.Row("log level", s.LogLevel)
	return table.Flush()
}

func newPerfCommand() *cobra.Command {
	return adminCommand(&cobra.Command{
		Use:   "perf [SECTION [COUNTER]]",
		Short: "Show the counters",
		Example: `  msgrctl perf -s /run/osd.asok
  msgrctl perf -s /run/osd.asok pool in_use_bytes --json`,
		Args: cobra.MaximumNArgs(2),
	}, "perf dump", []string{"logger", "counter"}, showPerf)
}

func showPerf(w io.Writer, sections map[string]map[string]json.RawMessage) error {
	table := cli.NewTable(w, "SECTION", "COUNTER", "VALUE")
	for _, section := range slices.Sorted(maps.Keys(sections)) {
		for _, name := range slices.Sorted(maps.Keys(sections[section])) {
			// One of Ceph's own daemons also has counters that are objects.
			table.Row(section, name, strings.Join(strings.Fields(string(sections[section][name])), " "))
		}
	}
	return table.Flush()
}

func newConnsCommand() *cobra.Command {
	return adminCommand(&cobra.Command{
		Use:   "conns",
		Short: "List the conns, with their queues, calls and last errors",
		Long: `List the conns, with their queues, calls and last errors, and then the addresses
that cannot be dialled. The oldest call's age follows the number in progress.`,
		Example: `  msgrctl conns -s /run/osd.asok
  msgrctl conns -s /run/osd.asok --json | jq '.[] | select(.state != "open")'`,
		Args: cobra.NoArgs,
	}, "conns", nil, showConns)
}

func showConns(w io.Writer, conns []conn) error {
	table := cli.NewTable(w, "CONN", "PEER", "ADDRESS", "STATE", "STACK", "MODE", "SENT", "RECEIVED", "SEND QUEUE", "RECEIVE QUEUE",
		"CALLS OUT", "IN", "FAULTS", "LAST ERROR")
	for _, c := range conns {
		table.Row(c.ID, c.name(), c.address(), c.State, transport(c.Socket), c.mode(), c.MessagesSent, c.MessagesReceived,
			queue(c.SendQueue), queue(c.ReceiveQueue), inProgress(c.Calls, c.OldestCall), inProgress(c.Serving, c.OldestServing), c.Faults, c.LastError)
	}
	return table.Flush()
}

func newMarkDownCommand() *cobra.Command {
	return adminCommand(&cobra.Command{
		Use:     "mark-down CONN|all",
		Short:   "End a conn at once",
		Long:    "End a conn at once. What it has queued is not sent, and the application hears of a reset.",
		Example: "  msgrctl mark-down -s /run/osd.asok 12",
		Args:    cobra.ExactArgs(1),
	}, "mark-down", []string{"conn"}, func(w io.Writer, reply map[string][]msgr.ConnID) error {
		_, err := fmt.Fprintln(w, "marked down:", reply["marked_down"])
		return err
	})
}

func newLogLevelCommand() *cobra.Command {
	return adminCommand(&cobra.Command{
		Use:       "log-level [" + strings.Join(asok.LogLevels, "|") + "]",
		Short:     "Show or set the log level",
		Example:   "  msgrctl log-level -s /run/osd.asok debug",
		Args:      cobra.MatchAll(cobra.MaximumNArgs(1), cobra.OnlyValidArgs),
		ValidArgs: asok.LogLevels,
	}, "log-level", []string{"level"}, func(w io.Writer, reply map[string]string) error {
		_, err := fmt.Fprintln(w, cli.Text(reply["log_level"]))
		return err
	})
}
