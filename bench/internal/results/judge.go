package results

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/asyncmsgr/asyncmsgr/bench"
)

// A Verdict says whether one target holds.
type Verdict struct {
	Group  Group
	Result bench.Result
	// What names the figure. Measured and Target give it, and what it should be.
	What, Measured, Target string
	Met                    bool
}

type judge struct {
	set      Set
	group    Group
	verdicts []Verdict
}

func (s Set) hasAny(contenders ...Contender) bool {
	return slices.ContainsFunc(s.Results, func(r bench.Result) bool {
		return slices.Contains(contenders, KeyOf(r).Contender)
	})
}

func (j *judge) add(r bench.Result, what, measured, target string, met bool) {
	j.verdicts = append(j.verdicts, Verdict{j.group, r, what, measured, target, met})
}

func (j *judge) under(r bench.Result, what string, value, limit float64, format func(float64) string) {
	j.add(r, what, format(value), "under "+Exact(format(limit)), value < limit)
}

// A match is our figure beside a rival's.
type match struct {
	ours, theirs bench.Result
	metric       Metric
}

func (m match) ratio() float64 { return m.metric.Of(m.ours.Figures) / m.metric.Of(m.theirs.Figures) }

// advantage is the ratio, turned so that more is better.
func (m match) advantage() float64 {
	if m.metric.LowerIsBetter {
		return 1 / m.ratio()
	}
	return m.ratio()
}

// matches appends the match of two keys, if both were measured.
func (j *judge) matches(to []match, ours, theirs Key, metric Metric) []match {
	a, _ := j.set.Find(ours)
	b, _ := j.set.Find(theirs)
	if metric.Of(a.Figures) == 0 || metric.Of(b.Figures) == 0 {
		return to
	}
	return append(to, match{a, b, metric})
}

// ratio holds our figure against the best of the rivals.
func (j *judge) ratio(ours Key, metric Metric, limit float64, rivals ...Key) {
	var matches []match
	for _, rival := range rivals {
		matches = j.matches(matches, ours, rival, metric)
	}
	what := metric.Name
	if len(matches) > 1 {
		what += fmt.Sprintf(", against the best of %d", len(matches))
	}
	j.worst(matches, what, limit)
}

// worstCell holds the rate of each standard cell, with an option, against a rival's.
func (j *judge) worstCell(stack Contender, option bench.Option, limit float64, rival func(Cell) Key) {
	var matches []match
	for _, cell := range Standard {
		matches = j.matches(matches, stack.At(cell).With(option), rival(cell), MessageRate)
	}
	j.worst(matches, fmt.Sprintf("%s, in the worst of %d cells", MessageRate.Name, len(matches)), limit)
}

func (j *judge) worst(matches []match, what string, limit float64) {
	if len(matches) == 0 {
		return
	}
	m := slices.MinFunc(matches, func(a, b match) int { return cmp.Compare(a.advantage(), b.advantage()) })
	ours, theirs := KeyOf(m.ours), KeyOf(m.theirs)
	rival := string(theirs.Contender) + theirs.Variant()
	if theirs.Cell != ours.Cell {
		rival = theirs.Cell.String()
	}
	bound, met := "at least", m.ratio() >= limit
	if m.metric.LowerIsBetter {
		bound, met = "at most", m.ratio() <= limit
	}
	measured := Ratio(m.ratio())
	if !met && measured == Ratio(limit) {
		measured = fmt.Sprintf("%.4f×", m.ratio()) // Rounding would hide the miss.
	}
	j.add(m.ours, what, measured+" "+rival, fmt.Sprintf("%s %g×", bound, limit), met)
}
