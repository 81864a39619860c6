package results

import (
	"slices"

	"github.com/aclements/go-moremath/stats"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
)

// missChance is the chance that an interval leaves out the true ratio. It is
// small because a report has hundreds of them.
const missChance = 0.01

// A Paired is the ratio of two measurements, taken round by round, so that a slow
// spell on the machine falls on both sides of it.
type Paired struct {
	// Rounds is how many rounds measured both. If it is zero, so is the rest.
	Rounds int
	// Median is the median of the rounds' ratios, and Low <= Median <= High.
	Median, Low, High float64
	// Confident says that Low and High are a 99% confidence interval of the median,
	// which takes eight rounds. With fewer, they are the range of the rounds.
	Confident bool
}

// Pair returns the ratio of ours to theirs. Its interval is that of a sign test,
// which assumes nothing about the shape of the noise.
func (m Metric) Pair(ours, theirs bench.Result) Paired {
	ratios := m.ratios(ours, theirs)
	n := len(ratios)
	if n == 0 {
		return Paired{}
	}
	slices.Sort(ratios)
	// Each round falls below the true median as a coin falls. The interval leaves out
	// as many rounds at each end as it can without passing missChance.
	coins := stats.BinomialDist{N: n, P: 0.5}
	enough := func(leftOut int) bool { return 2*coins.CDF(float64(leftOut)) <= missChance }
	leftOut := 0
	for enough(leftOut + 1) {
		leftOut++
	}
	return Paired{Rounds: n, Median: middle(ratios), Low: ratios[leftOut], High: ratios[n-1-leftOut], Confident: enough(leftOut)}
}

// ratios has one ratio for each round that measured both. Rounds that do not say
// which they were, as in older files, are paired in order.
func (m Metric) ratios(ours, theirs bench.Result) []float64 {
	unpaired := map[int64][]float64{}
	for _, round := range roundsOf(theirs) {
		unpaired[round.Round] = append(unpaired[round.Round], m.Of(round))
	}
	var ratios []float64
	for _, round := range roundsOf(ours) {
		others := unpaired[round.Round]
		if len(others) == 0 {
			continue
		}
		unpaired[round.Round] = others[1:]
		if m.Of(round) != 0 && others[0] != 0 {
			ratios = append(ratios, m.Of(round)/others[0])
		}
	}
	return ratios
}

// Interval gives the ends of the interval, if there was more than one round.
func (p Paired) Interval() string {
	if p.Rounds < 2 {
		return Unknown
	}
	return multiple(p.Low) + "–" + multiple(p.High)
}

// String gives the ratio, and its interval in brackets if it has one.
func (p Paired) String() string {
	switch p.Rounds {
	case 0:
		return Unknown
	case 1:
		return Ratio(p.Median)
	}
	return Ratio(p.Median) + " (" + p.Interval() + ")"
}
