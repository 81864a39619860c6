package suite

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/results"
)

const (
	soakSamples = 120
	soakCuts    = 250 * time.Millisecond
)

var soakCell = results.Cell{Size: 4 * bench.MiB, Window: 32, Conns: 4}

// Soak runs verified messages of mixed sizes over lossless conns that are cut
// again and again, on all the given stacks at once, and samples the memory of each
// process. A process that fails, or leaks a chunk, is the failure of its soak.
func (r *Runner) Soak(ctx context.Context, on []results.Contender, dispatch bench.Dispatch, options results.Options,
	length time.Duration,
) (results.Set, error) {
	set := r.newSet()
	set.Soaks = make([]results.Soak, len(on))
	failures := make([]error, len(on))
	var running sync.WaitGroup
	for i, stack := range on {
		key := stack.At(soakCell).With(options.List()...).With(bench.OptionLossless, bench.OptionMixed)
		key.Dispatch = dispatch
		running.Go(func() { set.Soaks[i], failures[i] = r.soak(ctx, Trial{Key: key, Duration: length}, i == 0) })
	}
	running.Wait()
	set.Soaks = slices.DeleteFunc(set.Soaks, func(s results.Soak) bool { return s.Result.Format == 0 })
	return set, errors.Join(failures...)
}

func (r *Runner) soak(ctx context.Context, t Trial, reports bool) (results.Soak, error) {
	p, err := r.startPair(ctx, t, "--verify", "--cut-every="+soakCuts.String())
	if err != nil {
		return results.Soak{}, err
	}
	var soak results.Soak
	start := time.Now()
	ticker := time.NewTicker(max(t.Duration/soakSamples, 10*time.Millisecond))
	defer ticker.Stop()
	for {
		select {
		case <-p.client.exited:
			if soak.Result, err = p.finish(); soak.Result.Format == 0 {
				return results.Soak{}, err
			} else if err != nil {
				soak.Failure = err.Error()
			}
			return soak, context.Cause(ctx)
		case <-ticker.C:
		}
		elapsed := time.Since(start)
		if client := p.client.resident(); client != 0 && elapsed <= t.Duration {
			soak.Memory = append(soak.Memory, results.Footprint{
				Seconds: elapsed.Round(time.Millisecond).Seconds(), ClientBytes: client, ServerBytes: p.server.resident(),
			})
		}
		if reports && r.Progress != nil {
			r.Progress(min(1, float64(elapsed)/float64(t.Duration)), "soaking")
		}
	}
}
