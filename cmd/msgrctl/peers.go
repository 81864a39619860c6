package main

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/asyncmsgr/asyncmsgr/internal/cli"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/peers"
)

const peerSets = "peer-sets"

// A member is what the daemon sends of a peer in one of its sets.
type member struct {
	Set string `json:"set"`
	peers.PeerStats
}

func (m member) stragglers() string {
	return queue(msgr.Throttle{Messages: m.Stragglers, Bytes: m.StragglerBytes})
}

// worstFirst puts those that are down first, and then the slowest.
func worstFirst(members []member) []member {
	badness := func(m member) time.Duration {
		if m.State == peers.StateDown {
			return math.MaxInt64
		}
		return m.Latency
	}
	return slices.SortedStableFunc(slices.Values(members), func(a, b member) int { return cmp.Compare(badness(b), badness(a)) })
}

func newPeersCommand() *cobra.Command {
	return adminCommand(&cobra.Command{
		Use:   "peers",
		Short: "Show which replicas are slow or down",
		Long: `Show the members of each peers.Set that the daemon has given to ShowPeers: first
those that are down, and then the slowest.`,
		Example: "  msgrctl peers -s /run/client.asok",
		Args:    cobra.NoArgs,
	}, peerSets, nil, showPeers)
}

func showPeers(w io.Writer, members []member) error {
	if len(members) == 0 {
		_, err := fmt.Fprintln(w, "no peers: the daemon shows a set by giving it to admin.Server.ShowPeers")
		return err
	}
	table := cli.NewTable(w, "SET", "PEER", "ADDRESS", "STATE", "LATENCY", "IN FLIGHT", "STRAGGLERS", "CALLS", "ERRORS", "HEDGES", "MISSED", "LAST ERROR")
	for _, m := range worstFirst(members) {
		table.Row(m.Set, m.ID, m.Addr, m.State, latency(m.Latency), m.InFlight, m.stragglers(), m.Calls, m.Errors, m.Hedges, m.Missed, m.LastError)
	}
	return table.Flush()
}

// A peerRow is a member, with what it did between two of top's samples.
type peerRow struct {
	member
	CallRate  float64 `json:"calls_per_second"`
	ErrorRate float64 `json:"errors_per_second"`
	HedgeRate float64 `json:"hedges_per_second"`
}

func (s span) peerRows(before, now []member) (rows []peerRow) {
	old := map[[2]string]member{}
	for _, m := range before {
		old[[2]string{m.Set, m.ID}] = m
	}
	for _, m := range worstFirst(now) {
		was := old[[2]string{m.Set, m.ID}]
		rows = append(rows, peerRow{m, s.rate(was.Calls, m.Calls), s.rate(was.Errors, m.Errors), s.rate(was.Hedges, m.Hedges)})
	}
	return rows
}

func showPeerRows(w io.Writer, rows []peerRow) error {
	perSecond := func(rate float64) string { return fmt.Sprintf("%.1f", rate) }
	table := cli.NewTable(w, "SET", "PEER", "STATE", "LATENCY", "IN FLIGHT", "STRAGGLERS", "CALLS/S", "ERRORS/S", "HEDGES/S")
	for _, r := range rows {
		table.Row(r.Set, r.ID, r.State, latency(r.Latency), r.InFlight, r.stragglers(), perSecond(r.CallRate), perSecond(r.ErrorRate), perSecond(r.HedgeRate))
	}
	return table.Flush()
}
