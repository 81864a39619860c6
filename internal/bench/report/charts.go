package report

import (
	"fmt"
	"math"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/results"
)

// A chart is a plot before it is drawn.
type chart struct {
	name, title, caption string
	x, y                 axis
	series               []series
	// dots leaves the points unjoined.
	dots bool
}

// An axis is logarithmic, unless it is linear.
type axis struct {
	title  string
	format func(float64) string
	// marks are where the labels go. Nil means at round numbers.
	marks  plot.Ticker
	linear bool
}

type series struct {
	name      string
	contender results.Contender
	dashed    bool
	points    plotter.XYs
}

// add puts a point in the named series, if both its figures were measured.
func (c *chart) add(like series, x, y float64) {
	if !(x > 0 && y > 0) || math.IsInf(x+y, 0) {
		return
	}
	i := slices.IndexFunc(c.series, func(s series) bool { return s.name == like.name })
	if i < 0 {
		i, c.series = len(c.series), append(c.series, like)
	}
	c.series[i].points = append(c.series[i].points, plotter.XY{X: x, Y: y})
}

// charts returns the plots that a set has the results for.
func charts(set results.Set) []chart {
	size := axis{title: "payload", marks: sizeMarks}
	roundTrip := axis{title: "round trip", format: results.Micros}
	latency := chart{
		name: "latency", title: "Latency by size", x: size, y: roundTrip,
		caption: "The median round trip with one request in flight. Lower is better.",
	}
	throughput := chart{
		name: "throughput", title: "Throughput by size", x: size, y: axis{format: results.BytesPerSecond, title: "payload moved"},
		caption: "With many requests in flight. Higher is better.",
	}
	tail := chart{
		name: "tail", title: "The latency tail", x: axis{title: "percentile", marks: tailMarks}, y: roundTrip,
		caption: "Round trips of 64 B with one request in flight. Lower is better.",
	}
	load := chart{
		name: "load", title: "Latency against offered load", x: axis{title: "requests offered", format: results.PerSecond}, y: roundTrip,
		caption: "The median for 64 B in an open loop, counted from when each request was due. A line ends where its system falls behind.",
	}
	cpu := chart{
		name: "cpu", title: "CPU for each message", x: size, y: axis{title: "CPU time", format: results.Micros},
		caption: "Both processes together, spinning included, with many requests in flight. Lower is better.",
	}
	for _, r := range plainest(set.Results) {
		key := results.KeyOf(r)
		line := series{name: results.Name(r), contender: key.Contender, dashed: r.CPUPerMsg == 0}
		switch {
		case r.Conns != 1:
		case r.Rate != 0:
			if r.Size == results.Ping.Size && r.MsgsPerSec >= 0.9*float64(r.Rate) {
				load.add(line, float64(r.Rate), r.P50)
			}
		case r.Window > 1:
			throughput.add(line, float64(r.Size), r.BytesPerSec)
			cpu.add(line, float64(r.Size), r.CPUPerMsg)
		default:
			latency.add(line, float64(r.Size), r.P50)
		}
		if key.Cell == results.Ping {
			for _, q := range r.Tail {
				tail.add(line, 1/(1-q.Part), q.Micros)
			}
		}
	}
	if slices.ContainsFunc(throughput.series, func(s series) bool { return s.dashed }) {
		throughput.caption += " Dashed lines are limits, which send no replies and no checksums."
	}
	all := []chart{
		loadsChart(set, "loads-rate", "Calls a second", results.MessageRate), loadsChart(set, "loads-cpu", "CPU for each call", results.CPU),
		latency, throughput, tail, load, cpu, soakChart(set.Soaks),
	}
	return slices.DeleteFunc(all, func(c chart) bool { return c.series == nil })
}

// plainest keeps each contender's results in its plainest variant, so that a line
// never mixes variants. For the messenger that is the default path, if it ran.
func plainest(all []bench.Result) []bench.Result {
	all = slices.DeleteFunc(slices.Clone(all), func(r bench.Result) bool { return r.Work != "" || r.Load.Name != "" || r.System == string(results.TLS) })
	plainer := func(a, b results.Key) bool {
		if a.IsDefault() != b.IsDefault() {
			return a.IsDefault()
		}
		return len(a.Variant()) < len(b.Variant())
	}
	chosen := map[results.Contender]results.Key{}
	for _, r := range all {
		key := results.KeyOf(r)
		if best, ok := chosen[key.Contender]; !ok || plainer(key, best) {
			chosen[key.Contender] = key
		}
	}
	return slices.DeleteFunc(all, func(r bench.Result) bool {
		key := results.KeyOf(r)
		return key.Variant() != chosen[key.Contender].Variant()
	})
}

// loadsChart has a row for each load that is not drawn, with each system's ratio to the multiplexer.
func loadsChart(set results.Set, name, title string, metric results.Metric) chart {
	var rows plot.ConstantTicks
	for i, cell := range results.Loads {
		rows = append(rows, plot.Tick{Value: float64(len(results.Loads) - i), Label: cell.String() + " "})
	}
	c := chart{
		name: name, title: title, dots: true, caption: "Under a daemon's loads. Higher is better.",
		x: axis{title: "ratio to the multiplexer", format: func(x float64) string { return fmt.Sprintf("%g×", x) }},
		y: axis{marks: rows, linear: true},
	}
	if metric.LowerIsBetter {
		c.caption = "Under a daemon's loads. Lower is better."
	}
	for _, r := range set.Results {
		key := results.KeyOf(r)
		if i := slices.Index(results.Loads, key.Cell); i >= 0 {
			baseline, _ := set.Baseline(r)
			c.add(series{name: label(r), contender: key.Contender}, metric.Pair(r, baseline).Median, rows[i].Value)
		}
	}
	return c
}

func soakChart(soaks []results.Soak) chart {
	c := chart{
		name: "soak", title: "Memory in the soak", caption: "Resident memory under mixed sizes and reconnects. Flat is right.",
		x: axis{title: "seconds", format: results.Number, linear: true},
		y: axis{title: "MiB", format: results.Number, linear: true},
	}
	for _, soak := range soaks {
		name, contender := results.Name(soak.Result), results.KeyOf(soak.Result).Contender
		for _, f := range soak.Memory {
			c.add(series{name: name + " server", contender: contender}, f.Seconds, f.ServerBytes/(1<<20))
			c.add(series{name: name + " client", contender: contender, dashed: true}, f.Seconds, f.ClientBytes/(1<<20))
		}
	}
	return c
}

var sizeMarks = plot.TickerFunc(func(low, high float64) (ticks []plot.Tick) {
	step := bench.Size(4)
	if high/low > 1<<12 {
		step = 16 // More than seven labels would run into each other.
	}
	for size := bench.Size(4); size <= bench.MaxSize; size *= step {
		if at := float64(size); at >= low && at <= high {
			ticks = append(ticks, plot.Tick{Value: at, Label: size.String()})
		}
	}
	return ticks
})

var tailMarks = plot.TickerFunc(func(low, high float64) (ticks []plot.Tick) {
	for _, oneIn := range []float64{2, 10, 100, 1e3, 1e4, 1e5} {
		if oneIn >= low && oneIn <= high {
			ticks = append(ticks, plot.Tick{Value: oneIn, Label: percentile(1 - 1/oneIn)})
		}
	}
	return ticks
})
