package admin

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/rs/zerolog"

	"github.com/asyncmsgr/asyncmsgr/internal/asok"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

const (
	maxPings = 256
	// briefly bounds a wait for what a reply can do without.
	briefly = 500 * time.Millisecond
)

// subject is the messenger that the built-in commands work on.
type subject struct{ *msgr.Messenger }

func (s *Server) builtIn(messenger *msgr.Messenger) []Command {
	m := subject{messenger}
	return append([]Command{
		{Prefix: "help", Help: "list the commands", Run: s.help},
		{Prefix: asok.Describe, Help: "list the commands with their arguments", Run: s.describe},
		{Prefix: "status", Help: "show the messenger's name, addresses and totals", Run: m.status},
		{
			Prefix: "perf dump", Help: "show the counters, or one section, or one counter",
			Args: []Arg{{Name: "logger", Optional: true}, {Name: "counter", Optional: true}}, Run: m.perfDump,
		},
		{Prefix: "perf schema", Help: "describe the counters", Run: m.perfSchema},
		{Prefix: "conns", Help: "list the conns and the failed dials, with their queues, calls and last errors", Run: m.conns},
		{Prefix: "peer-sets", Help: "list the members of the sets of peers, with their latencies and errors", Run: s.peerSets},
		{Prefix: "ping", Help: "time a keepalive on each conn of a list such as 3,4", Args: []Arg{{Name: "conns"}}, Run: m.ping},
		{Prefix: "mark-down", Help: "end one conn at once, or all", Args: []Arg{{Name: "conn"}}, Run: m.markDown},
		{Prefix: "log-level", Help: "show or set the log level", Args: []Arg{{Name: "level", Optional: true}}, Run: m.logLevel},
	}, m.stackCommands()...)
}

func (m subject) status(context.Context, Args) (any, error) {
	return struct {
		PID      int              `json:"pid"`
		Addrs    []netip.AddrPort `json:"addrs"`
		LogLevel zerolog.Level    `json:"log_level"`
		msgr.Stats
	}{os.Getpid(), listed(m.Addrs()), m.LogLevel(), m.Stats()}, nil
}

// listed keeps an empty list from being null in JSON.
func listed[T any](items []T) []T { return append([]T{}, items...) }

func parseConnID(text string) (msgr.ConnID, error) {
	id, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%q is not the number of a conn", text)
	}
	return msgr.ConnID(id), nil
}

func (m subject) markDown(_ context.Context, args Args) (any, error) {
	marked := []msgr.ConnID{}
	if args["conn"] == "all" {
		for _, c := range m.MarkDownAll() {
			marked = append(marked, c.ID())
		}
		return map[string][]msgr.ConnID{"marked_down": marked}, nil
	}
	id, err := parseConnID(args["conn"])
	if err != nil {
		return nil, err
	}
	for _, c := range m.Conns() {
		if c.ID() == id {
			c.MarkDown()
			return map[string][]msgr.ConnID{"marked_down": {id}}, nil
		}
	}
	return nil, numbered{fmt.Errorf("there is no conn %d", id), syscall.ENOENT}
}

// A numbered error has an errno for the protocol, which its text leaves out.
type numbered struct {
	error
	errno syscall.Errno
}

func (e numbered) Unwrap() error { return e.errno }

// ping leaves out each conn that is not open or does not answer in time. It
// pings no other, since that would make it dial.
func (m subject) ping(ctx context.Context, args Args) (any, error) {
	var ids []msgr.ConnID
	for text := range strings.SplitSeq(args["conns"], ",") {
		id, err := parseConnID(text)
		if err != nil {
			return nil, err
		}
		if ids = append(ids, id); len(ids) > maxPings {
			return nil, fmt.Errorf("at most %d conns can be pinged at once", maxPings)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, briefly)
	defer cancel()
	var pings sync.WaitGroup
	var mu sync.Mutex
	times := map[msgr.ConnID]time.Duration{}
	for _, c := range m.Conns() {
		if !slices.Contains(ids, c.ID()) || c.Stats().State != msgr.StateOpen {
			continue
		}
		pings.Go(func() {
			if roundTrip, err := c.Ping(ctx); err == nil {
				mu.Lock()
				defer mu.Unlock()
				times[c.ID()] = roundTrip
			}
		})
	}
	pings.Wait()
	return map[string]map[msgr.ConnID]time.Duration{"round_trip_ns": times}, nil
}

func (m subject) logLevel(_ context.Context, args Args) (any, error) {
	if name, given := args["level"]; given {
		level, err := zerolog.ParseLevel(name)
		if err != nil || !slices.Contains(asok.LogLevels, level.String()) {
			return nil, fmt.Errorf("the level must be one of %s, not %q", strings.Join(asok.LogLevels, ", "), name)
		}
		m.SetLogLevel(level)
	}
	return map[string]zerolog.Level{"log_level": m.LogLevel()}, nil
}
