package suite

import (
	"slices"
	"time"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/results"
)

// maxRounds is where a target that stays unclear is given up.
const maxRounds = 100

// A schedule decides what each round measures, and keeps the results. It runs
// nothing and has no clock.
type schedule struct {
	plan Plan
	// measured has the rounds of each trial so far.
	measured map[results.Key][]bench.Result
	// live has the trials that can run here, and have not failed.
	live map[results.Key]bool
}

func newSchedule(plan Plan) *schedule {
	s := &schedule{plan: plan, measured: map[results.Key][]bench.Result{}, live: map[results.Key]bool{}}
	for _, t := range plan.Trials {
		s.live[t.Key] = true
	}
	return s
}

func (s *schedule) record(t Trial, result bench.Result) {
	s.measured[t.Key] = append(s.measured[t.Key], result)
}

func (s *schedule) drop(t Trial) { delete(s.live, t.Key) }

// results returns each trial's rounds as one result, in the order of the plan.
func (s *schedule) results() []bench.Result {
	var all []bench.Result
	for _, t := range s.plan.Trials {
		all = append(all, s.measured[t.Key]...)
	}
	return results.Merge(all)
}

// due returns the trials of a round, counted from zero: those that have rounds of
// their own left, and both sides of each target that is unclear.
func (s *schedule) due(round int) []Trial {
	set, unclear := results.Set{Results: s.results()}, map[results.Key]bool{}
	for _, target := range s.plan.Targets {
		if round < maxRounds && s.live[target.Ours] && s.live[target.Rival] && set.Judge(target).Outcome == results.Unclear {
			unclear[target.Ours], unclear[target.Rival] = true, true
		}
	}
	trials := slices.DeleteFunc(slices.Clone(s.plan.Trials), func(t Trial) bool {
		return !s.live[t.Key] || round >= t.Rounds && !unclear[t.Key]
	})
	if round%2 == 1 {
		slices.Reverse(trials) // So that no system always follows another.
	}
	return trials
}

// overdue reports whether the time limit forbids a further measurement.
func (s *schedule) overdue(round int, elapsed time.Duration) bool {
	return round > 0 && s.plan.TimeLimit != 0 && elapsed >= s.plan.TimeLimit
}

// progress returns the part of the run that is done. Nobody knows how many rounds
// the targets will take, so with a time limit it goes by the time.
func (s *schedule) progress(elapsed time.Duration) float64 {
	if s.plan.TimeLimit != 0 {
		return min(1, float64(elapsed)/float64(s.plan.TimeLimit))
	}
	var planned, spent time.Duration
	for _, t := range s.plan.Trials {
		planned += time.Duration(t.Rounds) * t.Duration
		spent += time.Duration(min(t.Rounds, len(s.measured[t.Key]))) * t.Duration
	}
	return float64(spent) / float64(planned)
}
