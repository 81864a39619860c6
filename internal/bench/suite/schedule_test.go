package suite

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/results"
)

// play carries out a plan with figures that come from a function, and no process.
func play(plan Plan, figure func(key results.Key, round int) float64) results.Set {
	s := newSchedule(plan)
	for round := 0; ; round++ {
		trials := s.due(round)
		if len(trials) == 0 {
			return results.Set{Results: s.results()}
		}
		for _, t := range trials {
			x := figure(t.Key, round)
			s.record(t, bench.Result{
				Setup: bench.Setup{
					System: string(t.Contender), Dispatch: t.Dispatch, Options: t.Options.List(),
					Size: t.Size, Window: t.Window, Conns: t.Conns, Rate: t.Rate, Work: t.Work,
				},
				Figures: bench.Figures{MsgsPerSec: x, BytesPerSec: x, P50: x, P99: x, CPUPerMsg: x, Round: int64(round + 1)},
				Idle:    &bench.IdleCost{},
			})
		}
	}
}

func TestEveryTargetGetsAVerdict(t *testing.T) {
	plan := newPlan(t, Request{Peers: allPeers}, "all")
	set := play(plan, func(results.Key, int) float64 { return 1 })
	for _, target := range results.Targets() {
		assert.Contains(t, []results.Outcome{results.Met, results.Missed}, set.Judge(target).Outcome, target.Name)
	}
}

func TestOnlyAnUnclearTargetGetsMoreRounds(t *testing.T) {
	plan := newPlan(t, Request{}, "default/*/64x64", "default/tcp/4kx32")
	set := play(plan, func(key results.Key, round int) float64 {
		switch {
		case !key.IsOurs():
			return 1
		case key.Cell == results.Page: // On each side of its target in turn.
			return []float64{0.9, 1.1}[round%2]
		case key.Contender == results.TCP && round == 0: // One bad round.
			return 0.5
		}
		return 1.5
	})
	outcomes := map[results.Outcome]int{}
	for _, target := range plan.Targets {
		verdict := set.Judge(target)
		outcomes[verdict.Outcome] = verdict.Ratio.Rounds
	}
	assert.Equal(t, map[results.Outcome]int{results.Missed: 8, results.Met: 12, results.Unclear: maxRounds}, outcomes)
}

// Looking after every round gives noise many chances, which the interval allows for.
func TestNoiseSeldomFlipsAVerdict(t *testing.T) {
	const seed, runs = 18, 100
	random := rand.New(rand.NewPCG(seed, 0))
	plan := newPlan(t, Request{}, "default/tcp/64x64")
	outcomes := map[results.Outcome]int{}
	for range runs {
		// We are 10% short of the target, and a round is often 20% out.
		set := play(plan, func(key results.Key, _ int) float64 {
			if key.IsOurs() {
				return 0.9 * math.Exp(0.2*random.NormFloat64())
			}
			return 1
		})
		outcomes[set.Judge(plan.Targets[0]).Outcome]++
	}
	assert.Zero(t, outcomes[results.Met], "seed %d", seed)
	assert.Greater(t, outcomes[results.Missed], runs*8/10, "seed %d", seed)
}

func TestATargetWhoseRivalIsGoneGetsNoMoreRounds(t *testing.T) {
	plan := newPlan(t, Request{}, "default/tcp/64x64")
	s := newSchedule(plan)
	for _, result := range play(newPlan(t, Request{Rounds: 1}, "default/tcp/64x64"), func(results.Key, int) float64 { return 1 }).Results {
		s.record(Trial{Key: results.KeyOf(result)}, result)
	}
	assert.Len(t, s.due(1), 2)
	s.drop(Trial{Key: plan.Targets[0].Rival})
	assert.Empty(t, s.due(1))
}

func TestTheTimeLimitSparesTheFirstRound(t *testing.T) {
	s := newSchedule(Plan{TimeLimit: time.Minute})
	assert.Equal(t, []bool{false, false, true}, []bool{s.overdue(0, time.Hour), s.overdue(1, time.Second), s.overdue(1, time.Minute)})
}
