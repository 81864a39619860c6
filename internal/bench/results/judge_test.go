package results

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
)

func TestIntervalIsTheSignTests(t *testing.T) {
	// The ranks are those of any table of the binomial distribution, at 99%.
	for n, rank := range map[int]float64{8: 1, 11: 1, 12: 2, 20: 4, 50: 16, 100: 37} {
		var ours []float64
		for i := range n {
			ours = append(ours, float64(n-i))
		}
		got := MessageRate.Pair(rounds(TCP.At(Small), ours...), rounds(NetConn.At(Small), slices.Repeat([]float64{1}, n)...))
		assert.Equal(t, Paired{Rounds: n, Median: float64(n+1) / 2, Low: rank, High: float64(n+1) - rank, Confident: true}, got)
	}
}

func TestRoundsArePairedByWhenTheyRan(t *testing.T) {
	result := func(figures map[int64]float64) (r bench.Result) {
		for round, rate := range figures {
			r.Rounds = append(r.Rounds, bench.Figures{Round: round, MsgsPerSec: rate})
		}
		return r
	}
	got := MessageRate.Pair(result(map[int64]float64{1: 20, 2: 999, 3: 200, 5: 2}), result(map[int64]float64{1: 10, 3: 100, 4: 7, 5: 1}))
	assert.Equal(t, Paired{Rounds: 3, Median: 2, Low: 2, High: 2}, got)
}

func target(t *testing.T, name string) Target {
	targets, err := SelectTargets([]string{name})
	require.NoError(t, err)
	require.Len(t, targets, 1)
	return targets[0]
}

func TestVerdicts(t *testing.T) {
	// The machine's speed changes tenfold, which pairing takes out.
	machine := []float64{100, 30, 300, 100, 50, 200, 70, 100}
	for name, test := range map[string]struct {
		target      string
		usual, last float64
		rounds      int
		want        Outcome
	}{
		"a higher rate":          {"default/tcp/64x64", 1.02, 1.01, 8, Met},
		"a lower rate":           {"default/tcp/64x64", 0.98, 0.99, 8, Missed},
		"one round on each side": {"default/tcp/64x64", 1.5, 0.99, 8, Unclear},
		"too few rounds":         {"default/tcp/64x64", 9, 9, 7, Unclear},
		"a shorter round trip":   {"default/tcp/64x1", 0.6, 0.64, 8, Met},
		"a longer round trip":    {"default/tcp/64x1", 0.7, 0.66, 8, Missed},
		"a rival with no figure": {"limits/tcp/quiet/tuned", 1, 1, 8, NotMeasured},
	} {
		goal, theirs := target(t, test.target), machine[:test.rounds]
		var ours []float64
		for _, speed := range theirs {
			ours = append(ours, speed*test.usual)
		}
		ours[len(ours)-1] = theirs[len(ours)-1] * test.last
		set := Set{Results: []bench.Result{rounds(goal.Ours, ours...), rounds(goal.Rival, theirs...)}}
		assert.Equal(t, test.want, set.Judge(goal).Outcome, name)
	}
}

func TestAGaugeNeedsNoRival(t *testing.T) {
	goal := target(t, "limits/tcp/idle/memory")
	for cost, want := range map[*bench.IdleCost]Outcome{{BytesPerConn: 8000}: Met, {BytesPerConn: 9000}: Missed, nil: NotMeasured} {
		r := rounds(goal.Ours, 1)
		r.Idle = cost
		assert.Equal(t, want, Set{Results: []bench.Result{r}}.Judge(goal).Outcome)
	}
	assert.Equal(t, "at most 8 KiB", goal.Bound())
}

func TestSelectTargets(t *testing.T) {
	for pattern, want := range map[string]int{"all": len(Targets()), "default": 12, "Default/TCP/": 6, "default/*/64x64": 2, "services/tcp/unary": 2} {
		targets, err := SelectTargets([]string{pattern})
		require.NoError(t, err)
		assert.Len(t, targets, want, pattern)
	}
	for _, pattern := range []string{"", "def", "tcp", "default/udp", "["} {
		_, err := SelectTargets([]string{"default", pattern})
		assert.ErrorContains(t, err, "names no target", pattern)
	}
	for _, each := range Targets() {
		target(t, each.Name)
	}
}

func TestVariantsNameThePath(t *testing.T) {
	key := TCP.At(Small)
	for want, key := range map[string]Key{
		" (default)":                 key.Default(),
		" (default, call, lossless)": key.Call().Default().With(bench.OptionLossless),
		" (tuned)":                   key,
		" (tuned, call)":             key.Call(),
		" (call, plain-buffers)":     key.Call().With(bench.OptionPlainBuffers),
		" (call)":                    GRPC.At(Small).Call(),
		"":                           TCP.At(StreamSmall),
	} {
		assert.Equal(t, want, key.Variant())
	}
}
