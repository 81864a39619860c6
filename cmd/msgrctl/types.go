package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/asyncmsgr/asyncmsgr/internal/cli"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// This file is top's table of message types.

// A side says whether the messenger has served a type or called it.
type side string

const (
	served side = "served"
	called side = "called"
)

// A typeRow is what one type did between two samples.
type typeRow struct {
	Side   side                  `json:"side"`
	Type   string                `json:"type"`
	Rate   float64               `json:"per_second"`
	Errors map[msgr.Code]float64 `json:"errors_per_second"`
	// Time is a handler's, or a whole call's.
	Time   quantiles `json:"time,omitzero"`
	Queued quantiles `json:"queued,omitzero"`
}

type quantiles struct {
	Median time.Duration `json:"p50_ns"`
	P99    time.Duration `json:"p99_ns"`
}

func quantilesOf(h msgr.Histogram) quantiles { return quantiles{h.Quantile(0.5), h.Quantile(0.99)} }

func (r typeRow) errorRate() (rate float64) {
	for _, ofCode := range r.Errors {
		rate += ofCode
	}
	return rate
}

type typeKey struct {
	side  side
	label string
}

// typeTotals are a type's stats, in one form for both sides.
type typeTotals struct {
	time, queued msgr.Histogram
	errors       map[msgr.Code]uint64
}

func totalsByType(stats msgr.Stats) map[typeKey]typeTotals {
	all := map[typeKey]typeTotals{}
	for _, s := range stats.Served {
		all[typeKey{served, s.Label()}] = typeTotals{time: s.Handler, queued: s.Queued, errors: s.Errors}
	}
	for _, s := range stats.Called {
		all[typeKey{called, s.Label()}] = typeTotals{time: s.Latency, errors: s.Errors}
	}
	return all
}

// added returns the durations that a histogram has gained. One that has lost any has started again.
func added(before, now msgr.Histogram) (gained msgr.Histogram) {
	for i, n := range now.Buckets {
		if n < before.Buckets[i] {
			return now
		}
		gained.Buckets[i] = n - before.Buckets[i]
	}
	return gained
}

// typeRows leaves out idle types. It puts those with the most errors first, and then the busiest.
func (s span) typeRows(before, now msgr.Stats) (rows []typeRow) {
	old := totalsByType(before)
	for key, is := range totalsByType(now) {
		was := old[key]
		timed := added(was.time, is.time)
		row := typeRow{
			Side: key.side, Type: key.label, Rate: s.rate(0, timed.Count()), Errors: map[msgr.Code]float64{},
			Time: quantilesOf(timed), Queued: quantilesOf(added(was.queued, is.queued)),
		}
		for code, n := range is.errors {
			if rate := s.rate(was.errors[code], n); rate > 0 {
				row.Errors[code] = rate
			}
		}
		if row.Rate > 0 || len(row.Errors) > 0 {
			rows = append(rows, row)
		}
	}
	slices.SortFunc(rows, func(a, b typeRow) int {
		return cmp.Or(cmp.Compare(b.errorRate(), a.errorRate()), cmp.Compare(b.Rate, a.Rate),
			cmp.Compare(a.Type, b.Type), cmp.Compare(b.Side, a.Side))
	})
	return rows
}

func showTypes(w io.Writer, rows []typeRow) error {
	table := cli.NewTable(w, "TYPE", "SIDE", "PER S", "TIME P50", "P99", "QUEUED P50", "P99", "ERRORS/S")
	for _, row := range rows {
		var failures []string
		for _, code := range slices.Sorted(maps.Keys(row.Errors)) {
			failures = append(failures, fmt.Sprintf("%.1f %v", row.Errors[code], code))
		}
		table.Row(row.Type, row.Side, fmt.Sprintf("%.1f", row.Rate), latency(row.Time.Median), latency(row.Time.P99),
			latency(row.Queued.Median), latency(row.Queued.P99), strings.Join(failures, ", "))
	}
	return table.Flush()
}
