package report

import (
	"cmp"
	"slices"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/results"
)

// Summary returns a set's main figures, with the messenger's stacks side by side.
func Summary(set results.Set) []Table { return summary(set, headlines) }

// headlines returns what a cell is there to show.
func headlines(c results.Cell) []results.Metric {
	switch {
	case c.Rate != 0:
		return []results.Metric{results.CPU, results.P99}
	case c.Work == results.Replicated, c.Load.BlockEvery != 0:
		return []results.Metric{c.Headline(), results.CPU} // Something else may bound the rate.
	}
	return []results.Metric{c.Headline()}
}

// published returns more figures of a load than fit on one screen.
func published(c results.Cell) []results.Metric {
	if c.IsLoad() && c.Rate == 0 {
		return []results.Metric{results.MessageRate, results.CPU, results.P99}
	}
	return headlines(c)
}

func summary(set results.Set, figures func(results.Cell) []results.Metric) []Table {
	var tables []Table
	for _, title := range slices.Concat([]string{loadsTitle, drawnTitle}, cellTitles) {
		if title == optionsTitle {
			continue // Those that matter are among the features.
		}
		ours := slices.DeleteFunc(slices.Clone(set.Results), func(r bench.Result) bool {
			return r.System != results.Messenger || r.Idle != nil || titleFor(set, results.KeyOf(r)) != title
		})
		tables = append(tables, sideBySide(title, set, ours, figures))
	}
	return withRows(append(tables, featuresTable(set), idleTable(set.Results), soakTable(set.Soaks))...)
}

// sideBySide has a row for each figure of each setup: the baseline's, and then each stack's.
func sideBySide(title string, set results.Set, ours []bench.Result, figures func(results.Cell) []results.Metric) Table {
	var setups []results.Key
	var stacks []string
	var baselineName string
	rows := map[results.Key][]bench.Result{}
	for _, r := range ours {
		setup := results.KeyOf(r)
		if setup.Contender = results.TCP; rows[setup] == nil {
			setups = append(setups, setup)
		}
		if rows[setup] = append(rows[setup], r); !slices.Contains(stacks, results.Name(r)) {
			stacks = append(stacks, results.Name(r))
		}
		baseline, _ := set.Baseline(r)
		baselineName = cmp.Or(baselineName, baseline.System)
	}

	t := Table{Title: title, Words: 2, Header: []string{"", "figure", baselineName}}
	for _, stack := range stacks {
		t.Header = append(t.Header, stack, "ratio")
	}
	for _, setup := range setups {
		baseline, _ := set.Baseline(rows[setup][0])
		for _, metric := range figures(setup.Cell) {
			cells := append([]string{setup.Cell.String() + setup.Variant(), metric.Name, metric.Text(baseline)}, make([]string, 2*len(stacks))...)
			for _, r := range rows[setup] {
				copy(cells[3+2*slices.Index(stacks, results.Name(r)):], []string{metric.Text(r), metric.Pair(r, baseline).String()})
			}
			t.add(cells...)
		}
	}
	return t
}

// featuresTable sets each feature beside the plain way of doing without it.
func featuresTable(set results.Set) Table {
	t := Table{Title: "Features", Words: 4, Header: []string{"feature", "cell", "system", "against", "ours", "theirs", "ratio"}}
	for _, feature := range results.Features {
		for _, r := range set.Results {
			key := results.KeyOf(r)
			if rival, found := set.Find(key.RivalFor(feature)); found && key.Options.Has(feature) {
				metric := key.Headline()
				t.add(string(feature), key.Cell.String(), results.Name(r), results.Name(rival),
					metric.Text(r), metric.Text(rival), metric.Pair(r, rival).String())
			}
		}
	}
	return t
}
