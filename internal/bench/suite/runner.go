package suite

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/results"
)

// A Runner carries out trials.
type Runner struct {
	// Program is an msgrbench that knows every Go system of the trials.
	Program string
	// Host is the address that servers listen on.
	Host string
	// Provider and Device choose among RDMA devices.
	Provider, Device string
	// Keyring is the file for secure trials.
	Keyring string
	// Remote, if not nil, has the servers, and none is started here.
	Remote *Remote
	// Progress, if not nil, is told of each measurement before it starts.
	Progress func(part float64, next string)

	// rates has each tool's latest messages a second, to size its next round.
	rates map[results.Key]float64
}

// Run measures each trial once, then each again, and so on. A trial that fails is
// dropped, and the rest go on. The set says what could not run, or failed.
// If anything failed or ctx ended there is an error as well as the set so far.
func (r *Runner) Run(ctx context.Context, plan Plan) (results.Set, error) {
	set := r.newSet()
	plan.Trials, set.Notes = r.runnable(plan.Trials)
	if len(plan.Trials) == 0 {
		return set, errors.New(strings.Join(append([]string{"nothing could be measured."}, set.Notes...), " "))
	}
	measured, failures := r.runRounds(ctx, plan)
	for _, failure := range failures {
		set.Failures = append(set.Failures, failure.Error())
	}
	set.Results = results.Merge(measured)
	return set, errors.Join(append(failures, context.Cause(ctx))...)
}

// runnable returns the trials that can run here, and why the others cannot.
func (r *Runner) runnable(all []Trial) (trials []Trial, reasons []string) {
	for _, t := range all {
		if why := r.obstacle(t); why == "" {
			trials = append(trials, t)
		} else if !slices.Contains(reasons, why) {
			reasons = append(reasons, why)
		}
	}
	return trials, reasons
}

func (r *Runner) runRounds(ctx context.Context, plan Plan) (measured []bench.Result, failures []error) {
	var planned, spent time.Duration
	for _, t := range plan.Trials {
		planned += time.Duration(t.Rounds) * t.Duration
	}
	start, failed := time.Now(), map[Trial]bool{}
	for round, trials := 1, slices.Clone(plan.Trials); len(trials) > 0; round++ {
		began := time.Now()
		for _, t := range trials {
			if ctx.Err() != nil || round > 1 && plan.TimeLimit != 0 && time.Since(start) >= plan.TimeLimit {
				return measured, failures
			}
			if r.Progress != nil {
				r.Progress(float64(spent)/float64(planned), fmt.Sprintf("round %d: %v", round, t.Key))
			}
			spent += t.Duration
			result, err := r.measure(ctx, t)
			if err == nil {
				result.Round = began.UnixMicro()
				measured = append(measured, result)
			} else if ctx.Err() == nil {
				failures, failed[t] = append(failures, fmt.Errorf("%v failed: %w", t.Key, err)), true
			}
		}
		trials = slices.DeleteFunc(trials, func(t Trial) bool { return failed[t] || round >= t.Rounds })
		slices.Reverse(trials) // So that no system always follows another.
	}
	return measured, failures
}

func (r *Runner) newSet() results.Set {
	set := results.Set{Format: bench.Format, Time: time.Now().UTC().Truncate(time.Second), Machine: results.ThisMachine()}
	if r.Remote != nil {
		set.Server = &r.Remote.Machine
	}
	return set
}

// obstacle says why a trial cannot run here, if it cannot.
func (r *Runner) obstacle(t Trial) string {
	if r.Remote != nil {
		return r.Remote.obstacle(t)
	}
	if tool, ok := tools[t.Contender]; ok {
		return tool.obstacle(t.Cell)
	}
	return ""
}

func (r *Runner) measure(ctx context.Context, t Trial) (bench.Result, error) {
	if tool, ok := tools[t.Contender]; ok {
		return r.measureTool(ctx, tool, t)
	}
	p, err := r.startPair(ctx, t)
	if err != nil {
		return bench.Result{}, err
	}
	return p.finish()
}
