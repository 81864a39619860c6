package report

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/results"
	"github.com/asyncmsgr/asyncmsgr/internal/bytesize"
)

func label(r bench.Result) string { return results.Name(r) + results.KeyOf(r).Variant() }

func withRows(tables ...Table) []Table {
	return slices.DeleteFunc(tables, func(t Table) bool { return len(t.Rows) == 0 })
}

// The titles of the tables of measurements.
const (
	loadsTitle    = "A daemon's loads"
	drawnTitle    = "Loads drawn from a seed"
	standardTitle = "Standard cells"
	optionsTitle  = "Standard cells with other settings"
	servicesTitle = "Services"
	garbageTitle  = "Beside goroutines that allocate hard"
	otherTitle    = "Other cells"
	openTitle     = "Open loop"
	limitedTitle  = "On one core"
)

// cellTitles are those of all but the loads, in order.
var cellTitles = []string{servicesTitle, standardTitle, optionsTitle, otherTitle, openTitle, limitedTitle, garbageTitle}

func titleFor(set results.Set, key results.Key) string {
	_, hasBare := set.Find(key.Bare())
	switch {
	case key.IsDrawn():
		return drawnTitle
	case key.IsLoad():
		return loadsTitle
	case key.Work != "":
		return servicesTitle
	case key.Options.Has(results.OptionGarbage):
		return garbageTitle
	case key.Options.Has(bench.OptionOneCore), key.Options.Has(bench.OptionOneProc):
		return limitedTitle
	case key.Rate != 0:
		return openTitle
	case !slices.Contains(results.Standard, key.Cell):
		return otherTitle
	case key != key.Bare() && hasBare, key.Options.Has(bench.OptionStream):
		return optionsTitle
	}
	return standardTitle
}

// Tables returns all of a set's measurements.
func Tables(set results.Set) []Table {
	tables := []Table{shapesTable(set), loadsTable(set)}
	for _, title := range cellTitles {
		t := Table{Title: title, Words: 2, Header: []string{
			"cell", "system", "messages", "bytes", "median", "99%", "CPU/msg", "allocs", "rate ×", "median ×", "interval",
		}}
		for _, r := range set.Results {
			if key := results.KeyOf(r); r.Idle == nil && titleFor(set, key) == title {
				t.addResult(r, measurement(set, r)...)
			}
		}
		tables = append(tables, t)
	}
	return withRows(append(tables, featuresTable(set), idleTable(set.Results), soakTable(set.Soaks))...)
}

func measurement(set results.Set, r bench.Result) []string {
	cell := results.KeyOf(r).Cell
	allocs := results.Unknown
	if r.CPUPerMsg != 0 {
		allocs = strconv.FormatFloat(r.AllocsPerMsg, 'f', 2, 64)
	}
	baseline, _ := set.Baseline(r)
	ratio := func(m results.Metric) string {
		if paired := m.Pair(r, baseline); paired.Rounds > 0 {
			return results.Ratio(paired.Median)
		}
		return results.Unknown
	}
	interval := results.Unknown
	if results.KeyOf(r) != results.KeyOf(baseline) {
		interval = cell.Headline().Pair(r, baseline).Interval()
	}
	return []string{
		cell.String(), label(r), results.PerSecond(r.MsgsPerSec), results.BytesPerSecond(r.BytesPerSec),
		results.Micros(r.P50), results.Micros(r.P99), results.Micros(r.CPUPerMsg), allocs,
		ratio(results.MessageRate), ratio(results.Median), interval,
	}
}

func idleTable(all []bench.Result) Table {
	t := Table{Title: "Idle conns", Words: 2, Header: []string{
		"conns", "system", "memory/conn", "goroutines/conn", "server CPU", "client CPU",
	}}
	for _, r := range all {
		if r.Idle == nil {
			continue
		}
		// A few conns are lost in the noise of a process.
		memory, goroutines := results.Unknown, results.Unknown
		if r.Conns >= 100 {
			memory, goroutines = bytesize.About(r.Idle.BytesPerConn), results.Number(r.Idle.GoroutinesPerConn)
		}
		t.addResult(r, results.Count(float64(r.Conns)), label(r), memory, goroutines,
			results.Percent(r.Idle.ServerCPUPercent), results.Percent(r.Idle.ClientCPUPercent))
	}
	return t
}

func soakTable(soaks []results.Soak) Table {
	t := Table{Title: "Soak", Words: 1, Header: []string{
		"system", "seconds", "messages", "reconnects", "client's peak", "server's peak", "growth", "memory",
	}}
	for _, s := range soaks {
		memory := "not flat"
		if s.IsFlat() {
			memory = "flat"
		}
		t.add(label(s.Result), results.Count(s.Result.Seconds), results.Count(float64(s.Result.Messages)),
			results.Count(float64(s.Result.Reconnects)), bytesize.About(s.Peak().ClientBytes), bytesize.About(s.Peak().ServerBytes),
			results.Ratio(s.Growth()), memory)
	}
	return t
}

// Notes says how to read a set's tables, and what they leave out.
func Notes(set results.Set) []string {
	var notes []string
	has := func(test func(results.Key) bool) bool {
		return slices.ContainsFunc(set.Results, func(r bench.Result) bool { return test(results.KeyOf(r)) })
	}
	if len(set.Results) > 0 {
		notes = append(notes, "Ratios are medians of paired rounds, with their range, or a 99% interval from eight rounds on.")
	}
	if has(func(k results.Key) bool { return !k.IsLoad() }) {
		notes = append(notes, "A cell's ratios are to net.Conn, and a service's to grpc-go. A column of intervals is for the median "+
			"round trip with a window of 1 or an open loop, and else for the rate. CPU and allocations cover all processes.")
	}
	if has(results.Key.IsLoad) {
		notes = append(notes, "A load runs Concurrent, and Call with a deadline. mux is a hand-written multiplexer over net.Conn.")
	}
	if has(func(k results.Key) bool { return k.IsOurs() && k.Work == "" && !k.IsLoad() }) {
		notes = append(notes, `"default" is a plain dispatcher with plain slices, and "tuned" is Fast with pool buffers.`)
	}
	if slices.ContainsFunc(set.Results, func(r bench.Result) bool { return r.Provider == "shm" && r.System == results.Messenger }) {
		notes = append(notes, "rdma/shm is the RDMA stack over shared memory on one host. It says nothing about RDMA cards.")
	}
	if slices.ContainsFunc(set.Machine.Devices, isSoftware) &&
		slices.ContainsFunc(set.Results, func(r bench.Result) bool { return r.Provider == "verbs" }) {
		notes = append(notes, "This host has a software RDMA device. Figures from one say nothing about RDMA cards.")
	}
	return slices.Concat(notes, set.Notes, set.Failures)
}

// isSoftware goes by the names that Soft-RoCE and soft iWARP devices usually have.
func isSoftware(device string) bool {
	return strings.Contains(device, "rxe") || strings.Contains(device, "siw")
}

// Single returns the table of one run.
func Single(r bench.Result) Table {
	if r.Idle != nil {
		return idleTable([]bench.Result{r})
	}
	t := Table{Words: 2, Header: []string{label(r), results.KeyOf(r).Cell.String()}}
	t.add("messages", fmt.Sprintf("%s in %s s", results.Count(float64(r.Messages)), results.Number(r.Seconds)))
	t.add("rate", results.PerSecond(r.MsgsPerSec)+", "+results.BytesPerSecond(r.BytesPerSec))
	for _, q := range r.Tail {
		t.add("round trip", fmt.Sprintf("%-8s%s", percentile(q.Part), results.Micros(q.Micros)))
	}
	t.add("round trip", fmt.Sprintf("%-8s%s", "longest", results.Micros(r.Max)))
	if r.CPUPerMsg != 0 {
		t.add("each message", fmt.Sprintf("%s of CPU and %.2f allocations, in both processes", results.Micros(r.CPUPerMsg), r.AllocsPerMsg))
	}
	if r.Conns > 1 {
		t.add("slowest conn", results.Ratio(r.SlowestConn)+" the mean")
	}
	t.add("reconnects", results.Count(float64(r.Reconnects)))
	if r.Fallback != "" {
		t.add("fell back", r.Fallback)
	}
	if r.Faults != nil {
		t.add("verified", r.Summary())
	}
	return t
}

func percentile(part float64) string { return fmt.Sprintf("%.6g%%", 100*part) }

// Diff returns the table of changes from one set to another, and its notes.
func Diff(before, after results.Set) (Table, []string) {
	changes, onlyBefore, onlyAfter := results.Diff(before, after)
	t := Table{Words: 3, Header: []string{"cell", "system", "figure", "before", "after", "change", "finding"}}
	found := map[results.Finding]int{}
	for _, c := range changes {
		found[c.Finding]++
		t.add(results.KeyOf(c.Before).Cell.String(), label(c.Before), c.Metric.Name,
			c.Metric.Format(c.Metric.Of(c.Before.Figures)), c.Metric.Format(c.Metric.Of(c.After.Figures)),
			fmt.Sprintf("%+.1f%%", 100*c.Relative), string(c.Finding))
	}
	notes := []string{fmt.Sprintf("Of %d figures, %d are better and %d worse by more than the noise.",
		len(changes), found[results.Better], found[results.Worse])}
	if n := found[results.TooFewRounds]; n > 0 {
		notes = append(notes, fmt.Sprintf("For %d it takes more rounds to tell: at least 4 in each run.", n))
	}
	a, b := before.Machine, after.Machine
	if a.Cores != 0 && b.Cores != 0 && a.String() != b.String() {
		notes = append(notes, "The machines differ.", "Before: "+a.String()+".", "After: "+b.String()+".")
	}
	for i, only := range [][]bench.Result{onlyBefore, onlyAfter} {
		if len(only) > 0 {
			notes = append(notes, fmt.Sprintf("Only the %s run has %d of its setups, such as %s at %v.",
				[]string{"first", "second"}[i], len(only), label(only[0]), results.KeyOf(only[0]).Cell))
		}
	}
	return t, notes
}
