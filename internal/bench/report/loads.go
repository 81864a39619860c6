package report

import (
	"fmt"
	"strings"

	"github.com/asyncmsgr/asyncmsgr/internal/bench/results"
)

var loadMetrics = []results.Metric{results.MessageRate, results.Median, results.P99, results.CPU}

// shapesTable says what each of a set's loads is.
func shapesTable(set results.Set) Table {
	t := Table{Title: "What the loads are", Words: 5, Header: []string{"load", "calls", "request", "reply", "besides"}}
	seen := map[results.Cell]bool{}
	for _, r := range set.Results {
		c := results.KeyOf(r).Cell
		if !c.IsLoad() || seen[c] {
			continue
		}
		seen[c] = true
		calls := plural(c.Window*c.Conns, "caller")
		if c.Rate != 0 {
			calls = results.Count(float64(c.Rate)) + " a second"
		}
		t.add(c.String(), calls+" on "+plural(c.Conns, "conn"), c.Size.String(), c.Load.Reply.String(), besides(c))
	}
	return t
}

func plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func besides(c results.Cell) string {
	var parts []string
	if c.Load.Think != 0 {
		parts = append(parts, fmt.Sprintf("callers think for %d µs", c.Load.Think))
	}
	if c.Load.Compute != 0 {
		parts = append(parts, fmt.Sprintf("handlers compute for %d µs", c.Load.Compute))
	}
	if c.Load.BlockEvery != 0 {
		parts = append(parts, fmt.Sprintf("1 in %d blocks for %d µs", c.Load.BlockEvery, c.Load.Block))
	}
	if c.Load.FromFile {
		parts = append(parts, "read from a file")
	}
	return strings.Join(parts, "; ")
}

// loadsTable has each figure of each load, and its ratio to the multiplexer's.
func loadsTable(set results.Set) Table {
	t := Table{Title: loadsTitle, Words: 2, Header: []string{
		"load", "system", "calls", "median", "99%", "CPU/call", "rate ×", "median ×", "99% ×", "CPU ×",
	}}
	for _, r := range set.Results {
		key := results.KeyOf(r)
		if !key.IsLoad() {
			continue
		}
		baseline, _ := set.Baseline(r)
		figures, ratios := []string{key.Cell.String(), label(r)}, make([]string, len(loadMetrics))
		for i, metric := range loadMetrics {
			if figures = append(figures, metric.Text(r)); key != results.KeyOf(baseline) {
				ratios[i] = metric.Pair(r, baseline).String()
			}
		}
		t.addResult(r, append(figures, ratios...)...)
	}
	return t
}
