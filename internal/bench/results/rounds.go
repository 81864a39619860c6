package results

import (
	"slices"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
)

func roundsOf(r bench.Result) []bench.Figures {
	if len(r.Rounds) == 0 {
		return []bench.Figures{r.Figures}
	}
	return r.Rounds
}

// Merge combines the results that have the same key and provider, as rounds of
// one measurement, in order of their first appearance.
func Merge(all []bench.Result) []bench.Result {
	type identity struct {
		Key
		provider string
	}
	var order []identity
	groups := map[identity][]bench.Result{}
	for _, r := range all {
		id := identity{KeyOf(r), r.Provider}
		if groups[id] == nil {
			order = append(order, id)
		}
		groups[id] = append(groups[id], r)
	}
	var merged []bench.Result
	for _, id := range order {
		merged = append(merged, combine(groups[id]))
	}
	return merged
}

// combine takes the median of each figure, and the sum of each count of faults.
func combine(group []bench.Result) bench.Result {
	if len(group) == 1 {
		return group[0]
	}
	sum := bench.Result{Format: bench.Format, Setup: group[0].Setup, Fallback: group[0].Fallback, Tail: combineTails(group)}
	var idle []bench.IdleCost
	for _, r := range group {
		sum.Rounds = append(sum.Rounds, roundsOf(r)...)
		sum.Reconnects += r.Reconnects
		if r.Idle != nil {
			idle = append(idle, *r.Idle)
		}
		if r.Faults == nil {
			continue
		}
		if sum.Faults == nil {
			sum.Faults = new(bench.Faults)
		}
		sum.Lost += r.Lost
		sum.Duplicated += r.Duplicated
		sum.Reordered += r.Reordered
		sum.Corrupt += r.Corrupt
	}

	sum.Figures = medians(sum.Rounds, func(f *bench.Figures) []*float64 {
		return []*float64{
			&f.Seconds, &f.MsgsPerSec, &f.BytesPerSec, &f.P50, &f.P99, &f.P999, &f.Max,
			&f.CPUPerMsg, &f.AllocsPerMsg, &f.SlowestConn,
		}
	})
	sum.Messages = int64(medianOf(sum.Rounds, func(f bench.Figures) float64 { return float64(f.Messages) }))
	if idle != nil {
		sum.Idle = new(medians(idle, func(c *bench.IdleCost) []*float64 {
			return []*float64{&c.BytesPerConn, &c.GoroutinesPerConn, &c.ServerCPUPercent, &c.ClientCPUPercent}
		}))
	}
	return sum
}

// combineTails takes the median of each quantile that every round reached.
func combineTails(group []bench.Result) []bench.Quantile {
	var tail []bench.Quantile
	for i, q := range group[0].Tail {
		if slices.ContainsFunc(group, func(r bench.Result) bool { return len(r.Tail) <= i || r.Tail[i].Part != q.Part }) {
			break
		}
		q.Micros = medianOf(group, func(r bench.Result) float64 { return r.Tail[i].Micros })
		tail = append(tail, q)
	}
	return tail
}

// medians returns a T in which each of the given fields is its median.
func medians[T any](items []T, fields func(*T) []*float64) T {
	var typical T
	for i, field := range fields(&typical) {
		*field = medianOf(items, func(item T) float64 { return *fields(&item)[i] })
	}
	return typical
}

func medianOf[T any](items []T, figure func(T) float64) float64 {
	values := make([]float64, len(items))
	for i, item := range items {
		values[i] = figure(item)
	}
	slices.Sort(values)
	return middle(values)
}

func middle(sorted []float64) float64 { return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2 }
