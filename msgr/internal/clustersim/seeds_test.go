package clustersim

import (
	"context"
	"flag"
	"fmt"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"strconv"
	"testing"
	"testing/cryptotest"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
)

var (
	firstSeed = flag.Uint64("sim.first", 1, "the first seed")
	seeds     = flag.Uint64("sim.seeds", 0, "how many seeds to run (default 1000, or 100 under the race detector)")
	failures  = flag.Int("sim.failures", 1, "how many seeds may fail before the test stops")
	verbose   = flag.Bool("sim.log", false, "print the history of each seed that fails, with the messengers' logs")
)

// enoughSeeds is how many it takes to be sure of reaching every feat.
const enoughSeeds = 1000

func TestSeeds(t *testing.T) {
	count := *seeds
	switch {
	case count > 0:
	case testenv.Race():
		count = enoughSeeds / 10
	default:
		count = enoughSeeds
	}
	if !testenv.Race() {
		// On one processor goroutines run in much the same order each time.
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	}
	defer debug.SetGCPercent(debug.SetGCPercent(400)) // Little lives long, so this is cheap.
	t.Setenv("GODEBUG", "tracebacklabels=1")          // A panic or a time-out then shows the seed.
	reached, failed := map[feat]int{}, 0
	for seed := *firstSeed; seed < *firstSeed+count && failed < *failures; seed++ {
		j := runSeed(t, seed)
		if len(j.faults) > 0 {
			failed++
			t.Errorf("seed %d: %s\nrepeat with -sim.first=%[1]d -sim.seeds=1 -sim.log -count=20", seed, j.verdict(*verbose))
		}
		for f, n := range j.reached {
			reached[f] += n
		}
	}
	t.Logf("%d seeds: %v", count, reached)
	if count >= enoughSeeds && failed == 0 {
		for _, f := range allFeats {
			assert.Positive(t, reached[f], "the seeds no longer reach this: %s", f)
		}
	}
}

func runSeed(t *testing.T, seed uint64) (j *judge) {
	cryptotest.SetGlobalRandom(t, seed) // Cookies, nonces and the jitter of redials.
	j = newJudge(newPlan(seed))
	defer func() {
		// This is how synctest reports goroutines that outlive the run.
		if cause := recover(); cause != nil {
			j.faults = append(j.faults, fmt.Sprint(cause))
			j.keepStacks()
		}
	}()
	pprof.Do(t.Context(), pprof.Labels("seed", strconv.FormatUint(seed, 10)), func(context.Context) {
		synctest.Test(t, func(*testing.T) { newCluster(j).run() })
	})
	return j
}
