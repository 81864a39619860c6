package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/asyncmsgr/asyncmsgr/internal/cli"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/cephx"
	"github.com/asyncmsgr/asyncmsgr/msgr/compress"
	"github.com/asyncmsgr/asyncmsgr/msgr/mtls"
)

type pinger struct {
	dialFlags
	count             int
	interval, timeout time.Duration
	json              bool
}

// A pingReport is what --json prints. Times are in nanoseconds.
type pingReport struct {
	Peer       msgr.Peer       `json:"peer"`
	Socket     msgr.SocketInfo `json:"socket"`
	Handshake  time.Duration   `json:"handshake_ns"`
	RoundTrips roundTrips      `json:"round_trips"`
}

type roundTrips struct {
	Count int           `json:"count"`
	Min   time.Duration `json:"min_ns"`
	Mean  time.Duration `json:"mean_ns"`
	Max   time.Duration `json:"max_ns"`
	total time.Duration
}

func (r *roundTrips) add(d time.Duration) {
	r.Count++
	r.total += d
	r.Min, r.Mean, r.Max = min(cmp.Or(r.Min, d), d), r.total/time.Duration(r.Count), max(r.Max, d)
}

func newPingCommand() *cobra.Command {
	var p pinger
	cmd := &cobra.Command{
		Use:   "ping ADDRESS",
		Short: "Time keepalives to any msgr2 daemon, and show what was negotiated",
		Long: "Ping connects to an asyncmsgr or Ceph daemon and times keepalives, which its messenger\n" +
			"answers without the application. A Ceph daemon other than a monitor needs the nonce in\n" +
			"its address, as `ceph osd dump` shows it, and with cephx also --monitor.\n\n" +
			"ADDRESS may list monitors as Ceph's mon_host does. The first to answer is pinged.",
		Example: "  msgrctl ping 127.0.0.1:6800\n" +
			"  msgrctl ping mon1,mon2,mon3 --keyring /etc/ceph/ceph.client.admin.keyring\n" +
			"  msgrctl ping v2:127.0.0.1:6800/4021 --keyring keyring --monitor 127.0.0.1:3300\n" +
			"  msgrctl ping localhost:6800 --cert me.pem --key me.key --ca ca.pem",
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return p.run(cmd.Context(), cmd.OutOrStdout(), args[0]) },
	}
	flags := cmd.Flags()
	flags.IntVarP(&p.count, "count", "c", 5, "how many keepalives to send; 0 goes on until interrupted")
	flags.DurationVarP(&p.interval, "interval", "i", 200*time.Millisecond, "the pause between them")
	flags.DurationVarP(&p.timeout, "timeout", "W", 10*time.Second, "the longest wait for the handshake, and for each answer")
	flags.BoolVar(&p.json, "json", false, "print only a summary, as JSON")
	p.addTo(cmd)
	return cmd
}

func (p *pinger) run(ctx context.Context, out io.Writer, addr string) error {
	if p.count < 0 || p.interval < 0 || p.timeout <= 0 {
		return cli.Usagef("--count and --interval cannot be negative, and --timeout must be positive")
	}
	m, closeAll, err := p.open(ctx, p.timeout)
	if err != nil {
		return err
	}
	defer closeAll()

	start := time.Now()
	c, err := connect(ctx, m, addr, p.timeout)
	if err != nil {
		return fmt.Errorf("%w%s", err, p.hint(err, addr))
	}
	report := pingReport{Handshake: time.Since(start), Peer: c.Peer(), Socket: c.Stats().Socket}
	text := out
	if p.json {
		text = io.Discard
	}
	if err := report.describe(text); err != nil {
		return err
	}

	err = p.measure(ctx, text, c, &report.RoundTrips)
	if r := report.RoundTrips; r.Count > 0 {
		fmt.Fprintf(text, "\n%d answered: min %v, mean %v, max %v\n", r.Count, rounded(r.Min), rounded(r.Mean), rounded(r.Max))
	}
	if p.json {
		err = errors.Join(err, json.NewEncoder(out).Encode(report))
	}
	if err == nil {
		// Say goodbye, so that the peer does not log a fault.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = c.Close(ctx)
	}
	return err
}

func (p *pinger) measure(ctx context.Context, text io.Writer, c *msgr.Conn, times *roundTrips) error {
	for pause := time.Duration(0); p.count == 0 || times.Count < p.count; pause = p.interval {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
		limited, cancel := context.WithTimeoutCause(ctx, p.timeout, fmt.Errorf("no answer within %v", p.timeout))
		d, err := c.Ping(limited)
		cancel()
		if ctx.Err() != nil {
			return nil //nolint:nilerr // An interruption is the normal end.
		}
		if err != nil {
			return fmt.Errorf("keepalive %d: %w", times.Count+1, err)
		}
		times.add(d)
		fmt.Fprintf(text, "keepalive %d: %v\n", times.Count, rounded(d))
	}
	return nil
}

func rounded(d time.Duration) time.Duration { return d.Round(100 * time.Nanosecond) }

var (
	authNames        = map[msgr.AuthMethod]string{msgr.AuthNone().Method(): "none", cephx.Method: "cephx", mtls.Method: "mutual TLS"}
	compressionNames = map[msgr.CompressionMethod]string{0: "none", compress.Snappy{}.Method(): "snappy", compress.Zstd{}.Method(): "zstd"}
)

func (r pingReport) describe(w io.Writer) error {
	peer, socket := r.Peer, r.Socket
	protocol, mode, stack := "msgr2.1 with asyncmsgr's extensions", "crc", socket.Stack
	if peer.Ceph {
		protocol = "plain msgr2.1, as Ceph speaks it"
	}
	if peer.Secure {
		mode = "secure (AES-128-GCM)"
	}
	for _, detail := range []string{socket.Provider, socket.Device, socket.Fallback} {
		if detail != "" {
			stack += ", " + detail
		}
	}
	table := cli.NewTable(w)
	table.Row("peer", fmt.Sprintf("%v at v2:%v/%d", peer.Name, peer.Addr, peer.Nonce))
	table.Row("protocol", protocol)
	table.Row("stack", stack)
	table.Row("authentication", authNames[peer.Auth])
	table.Row("verified as", peer.Identity)
	table.Row("mode", mode)
	table.Row("compression", compressionNames[peer.Compression])
	table.Row("features", fmt.Sprintf("%#x", uint64(peer.Features)))
	table.Row("handshake", rounded(r.Handshake))
	err := table.Flush()
	fmt.Fprintln(w)
	return err
}
