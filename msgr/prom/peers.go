package prom

import (
	"cmp"
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/asyncmsgr/asyncmsgr/msgr/counters"
	"github.com/asyncmsgr/asyncmsgr/msgr/peers"
)

// MaxPeers bounds the members of a set that have series of their own.
const MaxPeers = 256

// NewPeersCollector returns a collector for a set: asyncmsgr_peers_* count its members by state, and
// asyncmsgr_peer_* describe each that is not idle or has been called. Of more than [MaxPeers], it
// keeps those that are down or slow, and then those that have had most calls. The labels are
// "messenger", "set" with the name, and "peer" with the id.
func NewPeersCollector(name string, set *peers.Set) prometheus.Collector {
	label := counters.Label{Name: "set", Value: name}
	return newCollector(set.Messenger(), func() []counters.Group {
		members := set.Stats()
		groups := []counters.Group{setGroup(label, members)}
		for _, p := range mostTelling(members) {
			groups = append(groups, peerGroup(label, p))
		}
		return groups
	})
}

func mostTelling(members []peers.PeerStats) []peers.PeerStats {
	members = slices.DeleteFunc(members, func(p peers.PeerStats) bool { return p.State == peers.StateIdle && p.Calls == 0 })
	sick := func(p peers.PeerStats) int { return is(p, peers.StateDown) + is(p, peers.StateSlow) }
	slices.SortStableFunc(members, func(a, b peers.PeerStats) int { return cmp.Or(sick(b)-sick(a), cmp.Compare(b.Calls, a.Calls)) })
	return members[:min(len(members), MaxPeers)]
}

func is(p peers.PeerStats, state peers.State) int {
	if p.State == state {
		return 1
	}
	return 0
}

func setGroup(set counters.Label, members []peers.PeerStats) counters.Group {
	in := map[peers.State]int{}
	for _, p := range members {
		in[p.State]++
	}
	return counters.Group{Name: "peers", Labels: []counters.Label{set}, Counters: []counters.Counter{
		counters.Level("members", len(members), "Members of the set."),
		counters.Level("down", in[peers.StateDown], "Members that failed their last dial, or did not prove their identity."),
		counters.Level("slow", in[peers.StateSlow], "Members with over four times the median latency."),
	}}
}

func peerGroup(set counters.Label, p peers.PeerStats) counters.Group {
	return counters.Group{Name: "peer", Labels: []counters.Label{set, {Name: "peer", Value: p.ID}}, Counters: []counters.Counter{
		counters.Level("up", is(p, peers.StateUp)+is(p, peers.StateSlow), "1 if the peer has an open conn."),
		counters.Level("down", is(p, peers.StateDown), "1 if it failed its last dial, or did not prove its identity."),
		counters.Level("slow", is(p, peers.StateSlow), "1 if it has over four times the median latency."),
		counters.Duration("latency", p.Latency, "A moving average over its calls, or else for how long it has answered none."),
		counters.Level("in_flight_calls", p.InFlight, "Its calls in progress."),
		counters.Level("stragglers", p.Stragglers, "Its writes in progress whose quorum has been reached."),
		counters.Level("straggler_bytes", p.StragglerBytes, "What those count for against their bound."),
		counters.Total("calls", p.Calls, "Calls to it."),
		counters.Total("errors", p.Errors, "Calls to it that failed or ran out of time."),
		counters.Total("hedges", p.Hedges, "Times that another peer was asked, because it was late."),
		counters.Total("missed_writes", p.Missed, "Writes that reached a quorum, and that it may lack."),
		counters.Total("dropped_writes", p.Dropped, "Those of them that were given up, at a bound on stragglers."),
	}}
}
