package results

import (
	"math"
	"strconv"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
)

// A Metric is one figure by which systems can be ranked.
type Metric struct {
	Name string
	// Of returns the figure, or zero if it was not measured.
	Of            func(bench.Figures) float64
	Format        func(float64) string
	LowerIsBetter bool
}

// The metrics.
var (
	MessageRate = Metric{"rate", func(f bench.Figures) float64 { return f.MsgsPerSec }, PerSecond, false}
	ByteRate    = Metric{"bandwidth", func(f bench.Figures) float64 { return f.BytesPerSec }, BytesPerSecond, false}
	Median      = Metric{"median", func(f bench.Figures) float64 { return f.P50 }, Micros, true}
	P99         = Metric{"99%", func(f bench.Figures) float64 { return f.P99 }, Micros, true}
	CPU         = Metric{"CPU each", func(f bench.Figures) float64 { return f.CPUPerMsg }, Micros, true}
)

// Headline returns the metric that a cell is there to show.
func (c Cell) Headline() Metric {
	switch {
	case c.Rate != 0, c.Window*c.Conns == 1 && !c.IsLoad():
		return Median
	case c.Size < bench.KiB, c.IsLoad():
		return MessageRate
	}
	return ByteRate
}

// Text gives the figure of r.
func (m Metric) Text(r bench.Result) string { return m.Format(m.Of(r.Figures)) }

// Samples returns the figure of each round of r.
func (m Metric) Samples(r bench.Result) []float64 {
	var samples []float64
	for _, round := range roundsOf(r) {
		samples = append(samples, m.Of(round))
	}
	return samples
}

// Unknown stands for a figure that was not measured.
const Unknown = "–"

// Number gives x to three significant digits, or all those before the point.
func Number(x float64) string {
	if x == 0 {
		return "0"
	}
	decimals := 2 - int(math.Floor(math.Log10(math.Abs(x)/0.9995)))
	return strconv.FormatFloat(x, 'f', min(max(decimals, 0), 3), 64)
}

func measured(x float64, units ...string) string {
	if x == 0 {
		return Unknown
	}
	for ; x >= 999.5 && len(units) > 1; units = units[1:] {
		x /= 1000
	}
	return Number(x) + units[0]
}

// Micros formats a time that is given in microseconds.
func Micros(us float64) string { return measured(us, " µs", " ms", " s") }

// PerSecond formats a rate.
func PerSecond(x float64) string { return measured(x, " /s", " k/s", " M/s") }

// BytesPerSecond formats a bandwidth, in powers of 1000.
func BytesPerSecond(x float64) string { return measured(x, " B/s", " kB/s", " MB/s", " GB/s") }

// Ratio formats a multiple.
func Ratio(x float64) string { return multiple(x) + "×" }

func multiple(x float64) string {
	if x >= 0.1 && x < 1 {
		return strconv.FormatFloat(x, 'f', 2, 64)
	}
	return Number(x)
}

// Percent formats a figure that is already in percent.
func Percent(x float64) string { return Number(x) + "%" }

// Count formats a whole number with commas.
func Count(x float64) string {
	digits := strconv.FormatFloat(x, 'f', 0, 64)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}
