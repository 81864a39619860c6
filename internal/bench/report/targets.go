package report

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/asyncmsgr/asyncmsgr/internal/bench/results"
)

// Targets returns the verdicts on the targets that the set was asked for, with a
// table for each group.
func Targets(set results.Set) []Table {
	var tables []Table
	for _, group := range results.Groups {
		var verdicts []results.Verdict
		for _, target := range results.Targets() {
			if group.Has(target) && slices.ContainsFunc(set.Targets, target.Matches) {
				verdicts = append(verdicts, set.Judge(target))
			}
		}
		tables = append(tables, verdictTable(group.Title, verdicts))
	}
	return withRows(tables...)
}

// verdictTable has a row for each verdict, but only one for those of a family that
// are met: the closest. So every cell that is lost or unclear shows.
func verdictTable(title string, verdicts []results.Verdict) Table {
	t := Table{Title: title, Words: 4, Header: []string{
		"system", "cell", "figure", "against", "ours", "theirs", "ratio", "interval", "rounds", "target", "verdict",
	}}
	met := map[string][]results.Verdict{}
	for _, v := range verdicts {
		if family := v.Target.Family; family != "" && v.Outcome == results.Met {
			met[family] = append(met[family], v)
		}
	}
	for _, v := range verdicts {
		cell := v.Target.Ours.Cell.String()
		if family := met[v.Target.Family]; v.Outcome == results.Met && len(family) > 1 {
			if results.Closest(family).Target.Name != v.Target.Name {
				continue
			}
			cell += fmt.Sprintf(", the closest of %d met", len(family))
		}
		t.add(tones[v.Outcome], slices.Concat(
			[]string{subject(v), cell, v.Target.Figure(), rival(v.Target)}, evidence(v), []string{v.Target.Bound(), string(v.Outcome)})...)
	}
	return t
}

var tones = map[results.Outcome]string{results.Met: "good", results.Missed: "bad"}

// subject names our side, with the provider if it is known.
func subject(v results.Verdict) string {
	name := string(v.Target.Ours.Contender)
	if v.Ours.Provider != "" {
		name += "/" + v.Ours.Provider
	}
	return name + v.Target.Ours.Variant()
}

// rival names the other side by what sets it apart from ours.
func rival(t results.Target) string {
	switch {
	case !t.HasRival():
		return results.Unknown
	case t.Rival.Cell != t.Ours.Cell:
		return t.Rival.Cell.String()
	}
	return string(t.Rival.Contender)
}

// evidence gives both figures, their ratio, its interval and its rounds.
func evidence(v results.Verdict) []string {
	cells := slices.Repeat([]string{results.Unknown}, 5)
	switch t := v.Target; {
	case v.Outcome == results.NotMeasured:
	case t.HasRival():
		cells = []string{
			t.Metric.Format(t.Metric.Of(v.Ours.Figures)), t.Metric.Format(t.Metric.Of(v.Theirs.Figures)),
			results.Ratio(v.Ratio.Median), v.Ratio.Interval(), strconv.Itoa(v.Ratio.Rounds),
		}
	default:
		cells[0] = t.Gauge.Format(t.Gauge.Of(v.Ours))
	}
	return cells
}

// TargetList returns the table of the targets' names.
func TargetList() Table {
	t := Table{Words: 6, Header: []string{"name", "system", "cell", "figure", "against", "target"}}
	for _, target := range results.Targets() {
		t.add("", target.Name, subject(results.Verdict{Target: target}), target.Ours.Cell.String(), target.Figure(), rival(target), target.Bound())
	}
	return t
}

// tally counts the outcomes of the targets that the set was asked for.
func tally(set results.Set) string {
	counts := map[results.Outcome]int{}
	for _, target := range results.Targets() {
		if slices.ContainsFunc(set.Targets, target.Matches) {
			counts[set.Judge(target).Outcome]++
		}
	}
	var parts []string
	for _, outcome := range []results.Outcome{results.Met, results.Missed, results.Unclear, results.NotMeasured} {
		if counts[outcome] > 0 {
			parts = append(parts, fmt.Sprint(counts[outcome], " ", outcome))
		}
	}
	return strings.Join(parts, ", ")
}
