package results

import (
	"cmp"

	"github.com/asyncmsgr/asyncmsgr/bench"
)

// A Group is a family of targets.
type Group string

// The groups.
const (
	AgainstNetConn Group = "Targets against net.Conn"
	AgainstPeers   Group = "Targets against peers and limits"
	AtScale        Group = "Targets at scale"
	OfFeatures     Group = "Targets for the cost of features"
)

// Groups lists the groups in the order of a report.
var Groups = []Group{AgainstNetConn, AgainstPeers, AtScale, OfFeatures}

var stacks = []Contender{TCP, RDMA}

// Judge checks the project's targets, as far as s has the results for them.
func (s Set) Judge() []Verdict {
	j := &judge{set: s}
	j.againstNetConn()
	if s.hasAny(Gnet, Netpoll, GRPC, DRPC, UCX, Iperf) {
		j.againstPeers()
	}
	j.atScale()
	j.soaks()
	j.features()
	return j.verdicts
}

func (j *judge) againstNetConn() {
	j.group = AgainstNetConn
	both := func(key Key, metric Metric, onTCP, onRDMA float64) {
		rival := NetConn.At(key.Cell)
		j.ratio(key, metric, onTCP, rival)
		key.Contender = RDMA
		j.ratio(key, metric, onRDMA, rival)
	}
	both(TCP.At(Ping), Median, 1, 0.1)
	both(TCP.At(Ping).Call(), Median, 1.5, 0.5)
	both(TCP.At(Small), MessageRate, 1.2, 1.8)
	both(TCP.At(Page), ByteRate, 1.1, 2.5)
	both(TCP.At(Large), ByteRate, 1, 3)
}

func (j *judge) againstPeers() {
	j.group = AgainstPeers
	// UCX and iperf3 checksum nothing, so each is held against both our figures.
	limit := func(stack Contender, cell Cell, ratio float64, tool Contender) {
		j.ratio(stack.At(cell), cell.Headline(), ratio, tool.At(cell))
		j.ratio(stack.At(cell).With(bench.OptionNoChecksum), cell.Headline(), ratio, tool.At(cell))
	}
	for _, row := range []struct {
		cell       Cell
		peers, ucx float64
	}{{Ping, 0.9, 3}, {Small, 1.5, 1}, {Page, 1.25, 0.9}, {Medium, 1, 0.9}, {Large, 1, 0.9}} {
		c := row.cell
		j.ratio(TCP.At(c), c.Headline(), row.peers, NetConn.At(c), Gnet.At(c), Netpoll.At(c), GRPC.At(c), DRPC.At(c))
		if c == Medium || c == Large {
			limit(TCP, c, 0.9, Iperf)
		}
		limit(RDMA, c, row.ucx, UCX)
	}
	j.ratio(TCP.At(Ping).Call(), Median, 1.25, NetConn.At(Ping))
	j.ratio(TCP.At(Ping).Call(), Median, 0.4, GRPC.At(Ping).Call())
	j.ratio(RDMA.At(Ping).Call(), Median, 0.2, NetConn.At(Ping))
	j.ratio(TCP.At(Small).Call(), MessageRate, 5, GRPC.At(Small).Call())
	j.ratio(RDMA.At(Small).Call(), MessageRate, 8, GRPC.At(Small).Call())
	j.ratio(TCP.At(Ping), P99, 1, NetConn.At(Ping))
	j.ratio(RDMA.At(Ping), P99, 0.2, NetConn.At(Ping))
}

func (j *judge) atScale() {
	j.group = AtScale
	if r, ok := j.set.Find(TCP.At(IdleCrowd).With(bench.OptionIdle)); ok && r.Idle != nil {
		j.under(r, "memory for each conn", r.Idle.BytesPerConn, 8<<10, Bytes)
		// The runtime's own goroutines come and go, so none means under one in 200 conns.
		j.under(r, "goroutines for each conn", r.Idle.GoroutinesPerConn, 0.005, Number)
		j.under(r, "CPU of the busier process", max(r.Idle.ServerCPUPercent, r.Idle.ClientCPUPercent), 1, Percent)
	}
	for _, stack := range stacks {
		if r, ok := j.set.Find(stack.At(IdleFew).With(bench.OptionIdle)); ok && r.Idle != nil {
			j.under(r, "CPU of the server", r.Idle.ServerCPUPercent, 1, Percent)
		}
	}
	for _, stack := range stacks {
		j.ratio(stack.At(Busy), MessageRate, 1, NetConn.At(Busy))
		if r, ok := j.set.Find(stack.At(Busy)); ok {
			j.add(r, "slowest conn over the mean", Ratio(r.SlowestConn), "at least 0.5×", r.SlowestConn >= 0.5)
		}
	}
	for _, stack := range stacks {
		j.ratio(stack.At(Quiet), CPU, 1.5, NetConn.At(Quiet))
	}
	for _, stack := range stacks {
		j.ratio(stack.At(Huge), ByteRate, 0.5, stack.At(Large))
	}
	for _, limit := range []bench.Option{bench.OptionOneCore, bench.OptionOneProc} {
		for _, stack := range stacks {
			j.worstCell(stack, limit, 0.8, func(c Cell) Key { return NetConn.At(c).With(limit) })
		}
	}
}

func (j *judge) soaks() {
	j.group = AtScale
	for _, soak := range j.set.Soaks {
		r, growth := soak.Result, soak.Growth()
		j.add(r, "soak: growth of memory", Ratio(growth), "at most 1.1×", growth != 0 && growth <= 1.1)
		j.add(r, "soak: faults and leaked chunks", cmp.Or(soak.Failure, "none"), "none", soak.Failure == "")
	}
}

func (j *judge) features() {
	j.group = OfFeatures
	for _, stack := range stacks {
		j.worstCell(stack, bench.OptionLossless, 0.9, stack.At)
		j.worstCell(stack, bench.OptionMultipath, 0.85, stack.At)
	}
	j.ratio(RDMA.At(Small).With(bench.OptionWRLog), MessageRate, 0.9, RDMA.At(Small))
	j.ratio(TCP.At(Large).With(bench.OptionSecure), ByteRate, 1, TLS.At(Large))
}
