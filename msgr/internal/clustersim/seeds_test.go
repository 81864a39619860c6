package clustersim

import (
	"context"
	"flag"
	"fmt"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"slices"
	"strconv"
	"testing"
	"testing/cryptotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
)

var (
	firstSeed = flag.Uint64("sim.first", 1, "the first seed")
	seeds     = flag.Uint64("sim.seeds", 0, "how many seeds to run (default 400, or 40 under the race detector)")
	failures  = flag.Int("sim.failures", 1, "how many seeds may fail before the test stops")
	only      = flag.String("sim.only", "", `make every seed draw a cluster that is "troubled", or "sick"`)
	verbose   = flag.Bool("sim.log", false, "print the history of each seed that fails, with the messengers' logs")
)

const (
	// enoughSeeds reach every feat, as a rule.
	enoughSeeds = 400
	// Goroutines race, so now and then a rare one takes more. Then up to mostSeeds are run.
	mostSeeds = 5 * enoughSeeds
)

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
	unreached := func() []feat {
		return slices.DeleteFunc(slices.Clone(allFeats), func(f feat) bool { return reached[f] > 0 || count < enoughSeeds || *only != "" })
	}
	var ran uint64
	for ; failed < *failures && (ran < count || ran < mostSeeds && len(unreached()) > 0); ran++ {
		seed := *firstSeed + ran
		h, settings := runSeed(t, seed)
		if len(h.faults) > 0 {
			failed++
			t.Errorf("seed %d: %srepeat with -sim.only=%[3]s -sim.first=%[1]d -sim.seeds=1 -sim.log -count=20", seed, h.verdict(settings), *only)
		}
		for f, n := range h.reached {
			reached[f] += n
		}
	}
	t.Logf("%d seeds: %v", ran, reached)
	if failed == 0 {
		assert.Empty(t, unreached(), "the seeds no longer reach these")
	}
}

// isSick reports whether a seed draws a daemon among sick peers. The others draw a troubled cluster.
func isSick(seed uint64) bool { return *only == "sick" || *only == "" && seed%10 == 0 }

func runSeed(t *testing.T, seed uint64) (h *history, settings string) {
	cryptotest.SetGlobalRandom(t, seed) // Cookies, nonces and the jitter of redials.
	h = newHistory()
	defer func() {
		// This is how synctest reports goroutines that outlive the run.
		if cause := recover(); cause != nil {
			h.fail("%v", cause)
			h.keepStacks()
		}
	}()
	pprof.Do(t.Context(), pprof.Labels("seed", strconv.FormatUint(seed, 10)), func(context.Context) {
		synctest.Test(t, func(*testing.T) {
			if h.began = time.Now(); isSick(seed) {
				p := newSickPlan(seed)
				settings = p.String()
				newSickCluster(p, h).run()
			} else {
				p := newPlan(seed)
				settings = fmt.Sprintf("%+v", p.settings)
				newCluster(newJudge(p, h)).run()
			}
		})
	})
	return h, settings
}
