package suite

import (
	"slices"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/results"
)

var suites = []struct {
	name string
	plan func(*planner)
}{
	{"loads", func(p *planner) { p.load(results.Loads...) }},
	{"standard", (*planner).standard},
	{"peers", (*planner).peers},
	{"services", (*planner).services},
	{"features", (*planner).features},
	{"curves", (*planner).curves},
	{"idle", (*planner).idle},
	{"busy", (*planner).busy},
	{"quiet", (*planner).quiet},
	{"huge", (*planner).huge},
	{"one-core", (*planner).oneCore},
	{"garbage", (*planner).garbage},
}

var scale = []string{"idle", "busy", "quiet", "huge", "one-core"}

// basics are the contenders of every suite.
var basics = []results.Contender{results.NetConn, results.TCP, results.RDMA}

// Names lists the suites.
func Names() []string {
	var names []string
	for _, s := range suites {
		names = append(names, s.name)
	}
	return append(names, "scale", "all")
}

// onBothPaths adds a key of net.Conn, and then the same on each stack: first on the
// default path, unless the request chooses a path, and then as it is.
func (p *planner) onBothPaths(key results.Key, dispatch bench.Dispatch) {
	p.add(key)
	key.Dispatch = dispatch
	for _, key.Contender = range results.Stacks {
		if p.Dispatch == "" {
			p.add(key.Default())
		}
	}
	for _, key.Contender = range results.Stacks {
		p.add(key)
	}
}

// cell adds the Go systems, and the tools that can measure the cell if they are
// named or withTools is set.
func (p *planner) cell(cell results.Cell, withTools bool) {
	p.onBothPaths(results.NetConn.At(cell), bench.Fast)
	for _, system := range p.goSystems {
		p.add(system.At(cell))
	}
	for _, name := range results.Tools {
		if tool := tools[name]; (withTools || slices.Contains(p.Systems, name)) && tool.measures(cell) {
			p.add(tool.bounds.At(cell).With(bench.OptionNoChecksum))
			p.add(name.At(cell))
		}
	}
}

func (p *planner) calls(cell results.Cell) {
	p.onBothPaths(results.NetConn.At(cell), bench.Call)
	for _, peer := range p.Peers {
		if peer.Calls && slices.Contains(p.goSystems, peer.Name) {
			p.add(peer.Name.At(cell).Call())
		}
	}
}

func (p *planner) load(cells ...results.Cell) {
	for _, cell := range cells {
		for _, system := range []results.Contender{results.Mux, results.TCP, results.RDMA} {
			p.add(system.At(cell))
		}
	}
}

func (p *planner) standard() {
	for _, cell := range results.Standard {
		p.cell(cell, false)
	}
	p.calls(results.Ping)
	p.calls(results.Small)
}

func (p *planner) peers() {
	p.standard()
	for _, cell := range results.Standard {
		p.cell(cell, true)
	}
}

func (p *planner) services() {
	for _, cell := range results.Services {
		for _, system := range []results.Contender{results.GRPC, results.TCP, results.RDMA} {
			p.add(system.At(cell))
		}
	}
}

func (p *planner) features() {
	for _, cell := range []results.Cell{results.Small, results.Large} {
		for _, feature := range results.Features {
			for _, stack := range results.Stacks {
				key := stack.At(cell).With(feature)
				if feature == bench.OptionStream {
					key.Dispatch = bench.Queued
				}
				if feature != bench.OptionWRLog || stack == results.RDMA {
					p.add(key.RivalFor(feature))
					p.add(key)
				}
			}
		}
	}
}

// curves adds the points that the plots need beyond the standard cells. The plots
// are of the default path, unless the request chooses another.
func (p *planner) curves() {
	cells := []results.Cell{results.NewCell(64*bench.KiB, 1), results.NewCell(4*bench.MiB, 1)}
	for _, rate := range []int{3000, 10_000, 30_000, 100_000, 300_000, 1_000_000} {
		cell := results.Quiet
		cell.Rate = rate
		cells = append(cells, cell)
	}
	for _, cell := range cells {
		for _, system := range p.goSystems {
			key := system.At(cell)
			if key.IsOurs() && p.Dispatch == "" {
				key = key.Default()
			}
			p.addRounds(key, 1)
		}
	}
}

func (p *planner) idle() {
	for _, key := range []results.Key{
		results.NetConn.At(results.IdleCrowd), results.TCP.At(results.IdleCrowd), results.TCP.At(results.IdleFew), results.RDMA.At(results.IdleFew),
	} {
		p.addRounds(key.With(bench.OptionIdle), 1)
	}
}

func (p *planner) quiet() { p.onBothPaths(results.NetConn.At(results.Quiet), bench.Fast) }

func (p *planner) garbage() {
	p.onBothPaths(results.NetConn.At(results.Ping).With(results.OptionGarbage), bench.Fast)
}

func (p *planner) busy() { p.basics(results.Busy) }

func (p *planner) huge() {
	p.basics(results.Large)
	p.basics(results.Huge)
}

func (p *planner) oneCore() {
	for _, limit := range []bench.Option{bench.OptionOneCore, bench.OptionOneProc} {
		for _, cell := range results.Standard {
			p.basics(cell, limit)
		}
	}
}

func (p *planner) basics(cell results.Cell, options ...bench.Option) {
	for _, system := range basics {
		p.add(system.At(cell).With(options...))
	}
}
