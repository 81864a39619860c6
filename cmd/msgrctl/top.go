package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/asyncmsgr/asyncmsgr/internal/asok"
	"github.com/asyncmsgr/asyncmsgr/internal/cli"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

const (
	minInterval = 10 * time.Millisecond
	maxTopConns = 256 // as many as the daemon pings at once
)

type top struct {
	*daemon
	interval time.Duration
	count    int
	most     rowLimits
}

func newTopCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "top",
		Short: "Watch rates, latency and paths live",
		Long: `Watch the conns and their paths: first those that are not open, then those whose calls
are slow, and then the busiest. A peer answers PING without its dispatcher, so one that is
slow shows in the age of our oldest call. If the daemon sets Config.MeasureTypes, there is
also the mean CALL TIME, and each message type's rate, times and errors. The worst
members of its sets of peers come above them all.
On a terminal the screen is redrawn until Ctrl-C; otherwise each report follows the last.`,
		Example: `  msgrctl top -s /run/osd.asok
  msgrctl top -s /run/osd.asok --count 1 --json`,
		Args: cobra.NoArgs,
	}
	t := top{daemon: newDaemon(cmd)}
	cmd.Flags().DurationVar(&t.interval, "interval", time.Second, "the time between reports")
	cmd.Flags().IntVar(&t.count, "count", 0, "stop after this many reports; 0 never does")
	cmd.Flags().IntVar(&t.most.conns, "conns", 15, "show at most this many conns")
	cmd.Flags().IntVar(&t.most.peers, "peers", 10, "show at most this many members of sets of peers")
	cmd.Flags().IntVar(&t.most.types, "types", 10, "show at most this many message types")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		switch {
		case t.interval < minInterval:
			return cli.Usagef("--interval must be at least %v", minInterval)
		case t.count < 0:
			return cli.Usagef("--count must not be negative")
		case t.most.types < 0 || t.most.peers < 0:
			return cli.Usagef("--types and --peers must not be negative")
		case t.most.conns < 1 || t.most.conns > maxTopConns:
			return cli.Usagef("--conns must be from 1 to %d", maxTopConns)
		}
		if err := t.watch(cmd.Context(), cmd.OutOrStdout()); cmd.Context().Err() == nil {
			return err
		}
		return nil // Ctrl-C is how top ends.
	}
	return cmd
}

func (t top) watch(ctx context.Context, w io.Writer) error {
	before, err := t.sample(ctx)
	if err != nil {
		return err
	}
	ticks := time.Tick(t.interval)
	for shown := 0; t.count == 0 || shown < t.count; shown++ {
		select {
		case <-ticks:
		case <-ctx.Done():
			return ctx.Err()
		}
		now, err := t.sample(ctx)
		if err != nil {
			return err
		}
		r := newReport(before, now, t.most)
		if err := t.addPings(ctx, r.Conns); err != nil {
			return err
		}
		if err := t.print(w, r); err != nil {
			return err
		}
		before = now
	}
	return nil
}

// A sample is the daemon's counters at one time.
type sample struct {
	taken   time.Time
	status  status
	conns   []conn
	members []member
	sockets []pathSocket
}

func (t top) sample(ctx context.Context) (s sample, err error) {
	if _, err := t.ask(ctx, asok.Request{Prefix: "status"}, &s.status); err != nil {
		return s, err
	}
	s.taken = time.Now()
	if _, err := t.ask(ctx, asok.Request{Prefix: "conns"}, &s.conns); err != nil {
		return s, err
	}
	if _, err := t.ask(ctx, asok.Request{Prefix: peerSets}, &s.members); err != nil {
		return s, err
	}
	if _, err := t.ask(ctx, asok.Request{Prefix: "multipath show"}, &s.sockets); !errors.Is(err, syscall.EOPNOTSUPP) {
		return s, err
	}
	return s, nil
}

func (t top) addPings(ctx context.Context, rows []connRow) error {
	if len(rows) == 0 {
		return nil
	}
	var ids []string
	for _, row := range rows {
		ids = append(ids, fmt.Sprint(row.ID))
	}
	var reply map[string]map[msgr.ConnID]time.Duration
	_, err := t.ask(ctx, asok.Request{Prefix: "ping", Args: map[string]string{"conns": strings.Join(ids, ",")}}, &reply)
	for i := range rows {
		rows[i].Ping = reply["round_trip_ns"][rows[i].ID]
	}
	return err
}

func (t top) print(w io.Writer, r report) error {
	if t.json {
		return json.NewEncoder(w).Encode(r)
	}
	text := r.String() + "\n"
	if columns, rows, ok := cli.Terminal(w); ok && columns > 0 && rows > 1 {
		text = redraw(text, columns, rows)
	}
	_, err := io.WriteString(w, text)
	return err
}

// redraw returns what replaces the screen with text, cut to fit. Writing over
// the old lines, rather than clearing them first, avoids flicker.
func redraw(text string, columns, rows int) string {
	const home, clearLine, clearRest = "\x1b[H", "\x1b[K", "\x1b[J"
	lines := strings.Split(strings.TrimRight(text, "\n"), "\n")
	lines = lines[:min(len(lines), rows-1)]
	for i, line := range lines {
		runes := []rune(line)
		lines[i] = string(runes[:min(len(runes), columns-1)]) + clearLine + "\n"
	}
	return home + strings.Join(lines, "") + clearRest
}
