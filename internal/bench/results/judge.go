package results

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
)

// A Target is one figure that the project aims for.
type Target struct {
	// Name is a path such as default/tcp/64x64, whose first part names its [Group].
	Name string
	// Family, unless empty, is shared by targets that ask the same of several cells.
	Family string
	// Ours is held against Rival by the ratio of their Metric. A target with no
	// rival holds its Gauge against Limit.
	Ours, Rival Key
	Metric      Metric
	Gauge       Gauge
	Limit       float64
}

// A Gauge is a figure that has a limit of its own, and needs no rival.
type Gauge struct {
	Name          string
	Of            func(bench.Result) float64
	Format        func(float64) string
	LowerIsBetter bool
}

// HasRival reports whether the target is for a ratio.
func (t Target) HasRival() bool { return t.Rival != Key{} }

// Keys returns what must be measured to judge the target.
func (t Target) Keys() []Key {
	if t.HasRival() {
		return []Key{t.Rival, t.Ours}
	}
	return []Key{t.Ours}
}

// Figure names what the target is for.
func (t Target) Figure() string { return cmp.Or(t.Metric.Name, t.Gauge.Name) }

func (t Target) lowerIsBetter() bool { return t.Metric.LowerIsBetter || t.Gauge.LowerIsBetter }

// Bound gives the limit in words.
func (t Target) Bound() string {
	text := "at least "
	if t.lowerIsBetter() {
		text = "at most "
	}
	if !t.HasRival() {
		return text + Exact(t.Gauge.Format(t.Limit))
	}
	return fmt.Sprintf("%s%g×", text, t.Limit)
}

// lead returns how far x is on the good side of the limit, as a part of the limit.
func (t Target) lead(x float64) float64 {
	if t.lowerIsBetter() {
		return 1 - x/t.Limit
	}
	return x/t.Limit - 1
}

// An Outcome says whether a target holds.
type Outcome string

// The outcomes.
const (
	Met    Outcome = "met"
	Missed Outcome = "missed"
	// Unclear is a ratio with too few rounds, or with the limit inside its interval.
	Unclear     Outcome = "unclear"
	NotMeasured Outcome = "not measured"
)

// A Verdict is what a set says of one target.
type Verdict struct {
	Target       Target
	Ours, Theirs bench.Result
	Ratio        Paired
	Outcome      Outcome
}

// Judge returns the verdict on a target.
func (s Set) Judge(t Target) Verdict {
	v := Verdict{Target: t, Outcome: NotMeasured}
	ours, found := s.Find(t.Ours)
	if !found {
		return v
	}
	v.Ours = ours
	if t.HasRival() {
		v.Theirs, _ = s.Find(t.Rival)
		v.Ratio = t.Metric.Pair(v.Ours, v.Theirs)
		v.Outcome = t.judgeRatio(v.Ratio)
	} else {
		v.Outcome = t.judgeGauge(t.Gauge.Of(ours))
	}
	return v
}

func (t Target) judgeRatio(ratio Paired) Outcome {
	low, high := t.lead(ratio.Low), t.lead(ratio.High)
	switch {
	case ratio.Rounds == 0:
		return NotMeasured
	case !ratio.Confident:
		return Unclear
	case max(low, high) < 0:
		return Missed
	case min(low, high) >= 0:
		return Met
	}
	return Unclear
}

func (t Target) judgeGauge(x float64) Outcome {
	switch {
	case math.IsNaN(x):
		return NotMeasured
	case t.lead(x) < 0:
		return Missed
	}
	return Met
}

// Closest returns the verdict whose ratio is least on the good side of its limit.
func Closest(verdicts []Verdict) Verdict {
	return slices.MinFunc(verdicts, func(a, b Verdict) int {
		return cmp.Compare(a.Target.lead(a.Ratio.Median), b.Target.lead(b.Ratio.Median))
	})
}
