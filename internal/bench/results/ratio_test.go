package results

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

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
