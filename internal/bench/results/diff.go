package results

import (
	"math"

	"github.com/aclements/go-moremath/stats"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
)

// A change exceeds the noise if it is at least minChange, and a Mann-Whitney test
// puts the chance of such rounds from an unchanged system under maxChance. That
// takes minRounds on each side.
const (
	minChange = 0.02
	maxChance = 0.03
	minRounds = 4
)

// A Finding says what a change amounts to.
type Finding string

// The findings.
const (
	Better       Finding = "better"
	Worse        Finding = "worse"
	Noise        Finding = "within the noise"
	TooFewRounds Finding = "too few rounds to tell"
)

// A Change is one metric of one setup in two sets.
type Change struct {
	Before, After bench.Result
	Metric        Metric
	// Relative is the change of the median, as a part of what it was.
	Relative float64
	Finding  Finding
}

// Diff compares the setups that two sets share, and returns the rest of each.
func Diff(before, after Set) (changes []Change, onlyBefore, onlyAfter []bench.Result) {
	for _, a := range before.Results {
		b, ok := after.twin(a)
		if !ok {
			onlyBefore = append(onlyBefore, a)
			continue
		}
		for _, metric := range []Metric{KeyOf(a).Headline(), P99, CPU} {
			if metric.Of(a.Figures) != 0 && metric.Of(b.Figures) != 0 {
				changes = append(changes, compare(a, b, metric))
			}
		}
	}
	for _, b := range after.Results {
		if _, ok := before.twin(b); !ok {
			onlyAfter = append(onlyAfter, b)
		}
	}
	return changes, onlyBefore, onlyAfter
}

// twin returns the result for r's setup. Another provider is another setup.
func (s Set) twin(r bench.Result) (bench.Result, bool) {
	for _, other := range s.Results {
		if other.Provider == r.Provider && KeyOf(other) == KeyOf(r) {
			return other, true
		}
	}
	return bench.Result{}, false
}

func compare(before, after bench.Result, metric Metric) Change {
	c := Change{Before: before, After: after, Metric: metric}
	c.Relative = metric.Of(after.Figures)/metric.Of(before.Figures) - 1
	a, b := metric.Samples(before), metric.Samples(after)
	// The test fails only if every sample is the same.
	test, err := stats.MannWhitneyUTest(a, b, stats.LocationDiffers)
	switch {
	case min(len(a), len(b)) < minRounds:
		c.Finding = TooFewRounds
	case err != nil, test.P > maxChance, math.Abs(c.Relative) < minChange:
		c.Finding = Noise
	case c.Relative < 0 == metric.LowerIsBetter:
		c.Finding = Better
	default:
		c.Finding = Worse
	}
	return c
}
