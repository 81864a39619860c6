// Package suite plans a comparison and carries it out. Each measurement gets a
// fresh server and a fresh client process, and the rounds are interleaved, so
// that a slow minute on the machine falls on every system alike.
package suite

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/results"
)

const (
	// defaultRounds is the fewest from which "diff" can tell a change from noise.
	defaultRounds   = 4
	defaultDuration = 200 * time.Millisecond
	// thorough is how many times its rounds each trial gets in the suite "all".
	thorough = 3
)

// A Plan is what a [Runner] carries out.
type Plan struct {
	// Trials has those of one cell side by side.
	Trials []Trial
	// TimeLimit, unless zero, is when to start no further measurement. The first
	// round is always finished.
	TimeLimit time.Duration
}

// A Trial is one measurement, to be repeated.
type Trial struct {
	results.Key
	Rounds   int
	Duration time.Duration
}

// A Peer is a Go system, other than the built-in ones, that this program can run.
type Peer struct {
	Name            results.Contender
	Calls, Services bool
}

// A Request says what to compare.
type Request struct {
	// Suites names parts of [Names].
	Suites []string
	// Cells and Loads, if there are any, are measured in place of the suites.
	Cells, Loads []string
	// Seeds each add the loads that are drawn from them.
	Seeds []uint64
	// Systems, if any, are the only contenders of the suites or cells.
	Systems []results.Contender
	Peers   []Peer
	// Dispatch and Options apply to the messenger in every suite and cell. With no
	// Dispatch, the default path is measured beside the tuned one.
	Dispatch bench.Dispatch
	Options  results.Options
	// Rounds and Duration, unless zero, replace each trial's own.
	Rounds    int
	Duration  time.Duration
	TimeLimit time.Duration
}

type planner struct {
	Request
	// goSystems are the basics, and the peers if they take part.
	goSystems []results.Contender
	trials    []Trial
}

// NewPlan returns the plan for a request.
func NewPlan(request Request) (Plan, error) {
	p := &planner{Request: request, goSystems: slices.Clone(basics)}
	if err := p.check(); err != nil {
		return Plan{}, err
	}
	for _, peer := range p.Peers {
		if p.wants("peers") || slices.Contains(p.Systems, peer.Name) {
			p.goSystems = append(p.goSystems, peer.Name)
		}
	}
	if slices.Contains(p.Systems, results.TLS) {
		p.goSystems = append(p.goSystems, results.TLS)
	}
	if err := p.addCellsOrSuites(); err != nil {
		return Plan{}, err
	}
	if len(p.trials) == 0 {
		return Plan{}, fmt.Errorf("none of the systems %q takes part in the suites or cells chosen", p.Systems)
	}
	slices.SortStableFunc(p.trials, compareTrials)
	return Plan{Trials: p.trials, TimeLimit: p.TimeLimit}, nil
}

// compareTrials puts the trials of a cell side by side. The loads come first, as they were added.
func compareTrials(a, b Trial) int {
	switch {
	case a.IsLoad() && b.IsLoad():
		return 0
	case a.IsLoad():
		return -1
	case b.IsLoad():
		return 1
	}
	return cmp.Or(cmp.Compare(slices.Index(results.Works, a.Work), slices.Index(results.Works, b.Work)),
		cmp.Compare(a.Options.Conditions(), b.Options.Conditions()),
		cmp.Compare(a.Rate, b.Rate), cmp.Compare(a.Conns, b.Conns),
		cmp.Compare(a.Size, b.Size), cmp.Compare(a.Window, b.Window))
}

func (p *planner) check() error {
	for _, name := range p.Suites {
		if !slices.Contains(Names(), name) {
			return fmt.Errorf("suite %q is not one of %s", name, strings.Join(Names(), ", "))
		}
	}
	if slices.Contains(p.Suites, "services") && !p.hasServices() {
		return errors.New(`the suite "services" needs grpc-go: run it with "make peers"`)
	}
	return nil
}

func (p *planner) hasServices() bool {
	return slices.ContainsFunc(p.Peers, func(peer Peer) bool { return peer.Services })
}

func (p *planner) wants(suite string) bool {
	return slices.Contains(p.Suites, suite) || slices.Contains(p.Suites, "all") ||
		slices.Contains(p.Suites, "scale") && slices.Contains(scale, suite)
}

func (p *planner) addCellsOrSuites() error {
	if len(p.Cells)+len(p.Loads) == 0 {
		for _, s := range suites {
			if p.wants(s.name) {
				s.plan(p)
			}
		}
	}
	for _, name := range p.Loads {
		cell, err := results.FindLoad(name)
		if err != nil {
			return err
		}
		p.load(cell)
	}
	for _, seed := range p.Seeds {
		p.load(results.DrawLoads(seed)...)
	}
	for _, text := range p.Cells {
		cell, call, err := results.ParseCell(text)
		if err != nil {
			return err
		}
		if call {
			p.calls(cell)
		} else {
			p.cell(cell, p.wants("peers"))
		}
	}
	return nil
}

func (p *planner) add(key results.Key) { p.addRounds(key, defaultRounds) }

// addRounds adds a trial of a suite, as the request narrows and changes it.
func (p *planner) addRounds(key results.Key, rounds int) {
	if len(p.Systems) > 0 && !slices.Contains(p.Systems, key.Contender) {
		return
	}
	if slices.Contains(p.Suites, "all") {
		rounds *= thorough
	}
	key = key.Adjusted(p.Dispatch, p.Options)
	if key.Work != "" && !p.hasServices() || slices.ContainsFunc(p.trials, func(t Trial) bool { return t.Key == key }) {
		return
	}
	p.trials = append(p.trials, Trial{key, cmp.Or(p.Rounds, rounds), cmp.Or(p.Duration, roundLength(key))})
}

// roundLength returns how long one round needs to be.
func roundLength(key results.Key) time.Duration {
	idle := key.Options.Has(bench.OptionIdle)
	switch {
	case idle && key.IsOurs() && key.Cell == results.IdleCrowd:
		return 15 * time.Second // Long enough for every conn to send a heartbeat.
	case idle:
		return 2 * time.Second
	case key.Cell == results.Busy, key.Cell == results.Huge, key.Options.Has(results.OptionGarbage):
		return time.Second
	case key.Work != "" && key.Size >= bench.MiB:
		return 800 * time.Millisecond
	case key.Cell == results.Quiet, key.Work != "", key.IsLoad():
		return 400 * time.Millisecond // Handlers' goroutines and the heap take a while to grow.
	}
	return defaultDuration
}
