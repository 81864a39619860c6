package bench_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/results"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/systemtest"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

func eachLoadSystem(t *testing.T, test func(t *testing.T, run func(bench.Workload) bench.Result)) {
	for name, system := range map[string]bench.System{"messenger": bench.Daemon{Stack: tcp.Stack{}}, "mux": bench.Multiplexer{}} {
		t.Run(name, func(t *testing.T) {
			testenv.NoLeaks(t)
			addr := systemtest.Serve(t, system)
			test(t, func(w bench.Workload) bench.Result {
				w.Dispatch, w.Warmup = bench.Call, -1
				result, err := bench.Run(t.Context(), system, addr, w)
				require.NoError(t, err, "%+v", w.Load)
				return result
			})
		})
	}
}

func TestEveryLoadRuns(t *testing.T) {
	eachLoadSystem(t, func(t *testing.T, run func(bench.Workload) bench.Result) {
		for _, cell := range append(results.DrawLoads(testenv.Rand(t).Uint64()), results.Loads...) {
			w := cell.Workload(bench.Call)
			w.Count = 20
			result := run(w)
			assert.Equal(t, cell, results.KeyOf(result).Cell)
			assert.Equal(t, w.Count, result.Messages)
			assert.InEpsilon(t, float64(20*(cell.Size+cell.Load.Reply)), result.BytesPerSec*result.Seconds, 0.01)
		}
	})
}

func TestALoadTakesItsTimes(t *testing.T) {
	eachLoadSystem(t, func(t *testing.T, run func(bench.Workload) bench.Result) {
		result := run(bench.Workload{Size: 16, Count: 3, Load: bench.Load{Reply: 8, Compute: 5000, Block: 10_000, BlockEvery: 1, Think: 30_000}})
		assert.Greater(t, result.P50, 14_900.0, "the handler's time is in the round trip")
		// The run also has two more calls, and a thought on each side of each.
		assert.Less(t, result.Max/1e6, result.Seconds-2*0.015-4*0.03, "the caller's is not")
	})
}

func TestStreams(t *testing.T) {
	testenv.NoLeaks(t)
	systemtest.Run(t, bench.Daemon{Stack: tcp.Stack{}}, bench.Queued)
}

func TestTheWrongServerIsNamed(t *testing.T) {
	addr := systemtest.Serve(t, bench.Messenger{Stack: tcp.Stack{}})
	for _, w := range []bench.Workload{results.Loads[0].Workload(bench.Call), {Dispatch: bench.Queued}} {
		_, err := bench.Run(t.Context(), bench.Daemon{Stack: tcp.Stack{}}, addr, w)
		assert.ErrorContains(t, err, "need a server with --dispatch concurrent")
	}
}
