// Package suite plans a comparison and carries it out. Each measurement gets a
// fresh server and a fresh client process, and the rounds are interleaved, so
// that a slow minute on the machine falls on every system alike.
package suite

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/asyncmsgr/asyncmsgr/bench"
	"github.com/asyncmsgr/asyncmsgr/bench/internal/results"
)

const (
	defaultRounds   = 5
	defaultDuration = 250 * time.Millisecond
	// thorough is how many times its rounds each trial gets in the suite "all".
	thorough = 3
)

// A Trial is one measurement, to be repeated.
type Trial struct {
	results.Key
	Rounds   int
	Duration time.Duration
}

// A Peer is a Go system, other than the built-in ones, that this program can run.
type Peer struct {
	Name  results.Contender
	Calls bool
}

// A Request says what to compare.
type Request struct {
	// Suites names parts of [Names].
	Suites []string
	// Cells, if any, are measured in place of the suites.
	Cells []string
	// Systems, if any, are the only contenders.
	Systems []results.Contender
	Peers   []Peer
	// Dispatch and Options apply to the messenger in every trial.
	Dispatch bench.Dispatch
	Options  results.Options
	// Rounds and Duration, unless zero, replace each trial's own.
	Rounds   int
	Duration time.Duration
}

var suites = []struct {
	name string
	plan func(*planner)
}{
	{"standard", (*planner).standard},
	{"peers", (*planner).peers},
	{"features", (*planner).features},
	{"curves", (*planner).curves},
	{"idle", (*planner).idle},
	{"busy", (*planner).busy},
	{"quiet", (*planner).quiet},
	{"huge", (*planner).huge},
	{"one-core", (*planner).oneCore},
}

var scale = []string{"idle", "busy", "quiet", "huge", "one-core"}

// Names lists the suites.
func Names() []string {
	var names []string
	for _, s := range suites {
		names = append(names, s.name)
	}
	return append(names, "scale", "all")
}

var (
	stacks = []results.Contender{results.TCP, results.RDMA}
	// basics are the contenders of every suite.
	basics = []results.Contender{results.NetConn, results.TCP, results.RDMA}
)

type planner struct {
	Request
	// goSystems are the basics, and the peers if they take part.
	goSystems []results.Contender
	trials    []Trial
}

// Plan returns the trials of a request, with those of one cell side by side.
func Plan(request Request) ([]Trial, error) {
	p := &planner{Request: request, goSystems: slices.Clone(basics)}
	wants := func(name string) bool {
		return slices.Contains(p.Suites, name) || slices.Contains(p.Suites, "all") ||
			slices.Contains(p.Suites, "scale") && slices.Contains(scale, name)
	}
	for _, name := range p.Suites {
		if !slices.Contains(Names(), name) {
			return nil, fmt.Errorf("suite %q is not one of %s", name, strings.Join(Names(), ", "))
		}
	}
	for _, peer := range p.Peers {
		if wants("peers") || slices.Contains(p.Systems, peer.Name) {
			p.goSystems = append(p.goSystems, peer.Name)
		}
	}
	if slices.Contains(p.Systems, results.TLS) {
		p.goSystems = append(p.goSystems, results.TLS)
	}

	for _, text := range p.Cells {
		cell, call, err := results.ParseCell(text)
		if err != nil {
			return nil, err
		}
		if call {
			p.calls(cell)
		} else {
			p.cell(cell, wants("peers"))
		}
	}
	for _, s := range suites {
		if len(p.Cells) == 0 && wants(s.name) {
			s.plan(p)
		}
	}
	if len(p.trials) == 0 {
		return nil, fmt.Errorf("none of the systems %q takes part in the suites or cells chosen", p.Systems)
	}
	slices.SortStableFunc(p.trials, func(a, b Trial) int {
		return cmp.Or(cmp.Compare(a.Options.Conditions(), b.Options.Conditions()),
			cmp.Compare(a.Rate, b.Rate), cmp.Compare(a.Conns, b.Conns),
			cmp.Compare(a.Size, b.Size), cmp.Compare(a.Window, b.Window))
	})
	return p.trials, nil
}

func (p *planner) add(key results.Key) { p.addTrial(key, defaultRounds, defaultDuration) }

func (p *planner) addTrial(key results.Key, rounds int, duration time.Duration) {
	if len(p.Systems) > 0 && !slices.Contains(p.Systems, key.Contender) {
		return
	}
	if slices.Contains(p.Suites, "all") {
		rounds *= thorough
	}
	_, isTool := tools[key.Contender]
	switch {
	case slices.Contains(stacks, key.Contender):
		key = key.With(p.Options.List()...)
		if key.Dispatch == bench.Fast {
			key.Dispatch = cmp.Or(p.Dispatch, bench.Fast)
		}
	case p.Options.Has(bench.OptionNoChecksum) && !isTool && key.Contender != results.TLS:
		key = key.With(bench.OptionNoChecksum)
	}
	if !slices.ContainsFunc(p.trials, func(t Trial) bool { return t.Key == key }) {
		p.trials = append(p.trials, Trial{key, cmp.Or(p.Rounds, rounds), cmp.Or(p.Duration, duration)})
	}
}

// cell adds the Go systems, and the tools that can measure the cell if they are
// named or withTools is set.
func (p *planner) cell(cell results.Cell, withTools bool) {
	for _, system := range p.goSystems {
		p.add(system.At(cell))
	}
	for _, name := range []results.Contender{results.Iperf, results.UCX, results.Perftest} {
		if tool := tools[name]; (withTools || slices.Contains(p.Systems, name)) && tool.measures(cell) {
			p.add(tool.bounds.At(cell).With(bench.OptionNoChecksum))
			p.add(name.At(cell))
		}
	}
}

func (p *planner) calls(cell results.Cell) {
	p.add(results.NetConn.At(cell))
	for _, stack := range stacks {
		p.add(stack.At(cell).Call())
	}
	for _, peer := range p.Peers {
		if peer.Calls && slices.Contains(p.goSystems, peer.Name) {
			p.add(peer.Name.At(cell).Call())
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

func (p *planner) features() {
	for _, cell := range results.Standard {
		for _, stack := range stacks {
			p.add(stack.At(cell))
			p.add(stack.At(cell).With(bench.OptionLossless))
			p.add(stack.At(cell).With(bench.OptionMultipath))
		}
	}
	p.add(results.RDMA.At(results.Small).With(bench.OptionWRLog))
	p.add(results.TCP.At(results.Large).With(bench.OptionSecure))
	p.add(results.TLS.At(results.Large))
}

// curves adds the points that the plots need beyond the standard cells.
func (p *planner) curves() {
	cells := []results.Cell{results.NewCell(64*bench.KiB, 1), results.NewCell(4*bench.MiB, 1)}
	for _, rate := range []int{3000, 10_000, 30_000, 100_000, 300_000, 1_000_000} {
		cell := results.Quiet
		cell.Rate = rate
		cells = append(cells, cell)
	}
	for _, cell := range cells {
		for _, system := range p.goSystems {
			p.addTrial(system.At(cell), 1, defaultDuration)
		}
	}
}

func (p *planner) idle() {
	// The crowd waits long enough for every conn to send a keepalive.
	p.addTrial(results.NetConn.At(results.IdleCrowd).With(bench.OptionIdle), 1, 2*time.Second)
	p.addTrial(results.TCP.At(results.IdleCrowd).With(bench.OptionIdle), 1, 15*time.Second)
	for _, stack := range stacks {
		p.addTrial(stack.At(results.IdleFew).With(bench.OptionIdle), 1, 2*time.Second)
	}
}

func (p *planner) busy()  { p.long(results.Busy) }
func (p *planner) quiet() { p.long(results.Quiet) }

func (p *planner) huge() {
	for _, system := range basics {
		p.add(system.At(results.Large))
	}
	p.long(results.Huge)
}

// long adds a cell that needs more time for each round.
func (p *planner) long(cell results.Cell) {
	for _, system := range basics {
		p.addTrial(system.At(cell), 3, time.Second)
	}
}

func (p *planner) oneCore() {
	for _, limit := range []bench.Option{bench.OptionOneCore, bench.OptionOneProc} {
		for _, cell := range results.Standard {
			for _, system := range basics {
				p.addTrial(system.At(cell).With(limit), 3, defaultDuration)
			}
		}
	}
}
