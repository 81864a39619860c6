package suite

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/asyncmsgr/asyncmsgr/bench"
	"github.com/asyncmsgr/asyncmsgr/bench/internal/results"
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
func (r *Runner) Run(ctx context.Context, trials []Trial) (results.Set, error) {
	set := r.newSet()
	trials = slices.DeleteFunc(slices.Clone(trials), func(t Trial) bool {
		why := r.obstacle(t)
		if why != "" && !slices.Contains(set.Notes, why) {
			set.Notes = append(set.Notes, why)
		}
		return why != ""
	})
	if len(trials) == 0 {
		return set, errors.New(strings.Join(append([]string{"nothing could be measured."}, set.Notes...), " "))
	}

	var planned, spent time.Duration
	for _, t := range trials {
		planned += time.Duration(t.Rounds) * t.Duration
	}
	rounds := make([][]bench.Result, len(trials))
	failures := make([]error, len(trials))
	for round := 0; spent < planned && ctx.Err() == nil; round++ {
		for n := range trials {
			// Odd rounds run backwards, so that no system always follows another.
			i := []int{n, len(trials) - 1 - n}[round%2]
			t := trials[i]
			if round >= t.Rounds {
				continue
			}
			part := float64(spent) / float64(planned)
			if spent += t.Duration; failures[i] != nil || ctx.Err() != nil {
				continue
			}
			if r.Progress != nil {
				r.Progress(part, fmt.Sprintf("round %d: %v", round+1, t.Key))
			}
			if result, err := r.measure(ctx, t); err == nil {
				rounds[i] = append(rounds[i], result)
			} else if ctx.Err() == nil {
				failures[i] = fmt.Errorf("%v failed: %w", t.Key, err)
				set.Failures = append(set.Failures, failures[i].Error())
			}
		}
	}
	set.Results = results.Merge(slices.Concat(rounds...))
	return set, errors.Join(append(failures, context.Cause(ctx))...)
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

// A pair is the two processes of a trial. The server is nil if it is remote.
type pair struct {
	trial          Trial
	server, client *process
}

func (r *Runner) startPair(ctx context.Context, t Trial, clientArgs ...string) (p pair, err error) {
	p.trial = t
	var addr string
	if r.Remote != nil {
		addr = r.Remote.addr(t.Contender)
	} else if p.server, addr, err = r.startServer(ctx, t); err != nil {
		return pair{}, err
	}
	client := r.launch("run", t)
	target := "--connect="
	if t.Options.Has(bench.OptionMultipath) {
		target = "--path="
	}
	client.args = append(client.args, target+addr, "--json", "--duration="+t.Duration.String(),
		"--size="+strconv.Itoa(int(t.Size)), "--window="+strconv.Itoa(t.Window), "--conns="+strconv.Itoa(t.Conns))
	if t.Rate != 0 {
		client.args = append(client.args, "--rate="+strconv.Itoa(t.Rate))
	}
	client.args = append(client.args, clientArgs...)
	if p.client, err = client.start(ctx); err != nil && p.server != nil {
		err = errors.Join(err, p.server.stop())
	}
	return p, err
}

func (r *Runner) startServer(ctx context.Context, t Trial) (server *process, addr string, err error) {
	l := r.launch("serve", t)
	l.args = append(l.args, "--listen="+net.JoinHostPort(r.Host, "0"))
	if server, err = l.start(ctx); err != nil {
		return nil, "", err
	}
	err = server.until(func() bool {
		line, _, whole := strings.Cut(server.stdout.String(), "\n")
		addr = strings.TrimPrefix(line, "listening on ")
		return whole
	})
	return server, addr, err
}

// launch turns what both ends of a trial share into a command line.
func (r *Runner) launch(command string, t Trial) launch {
	l := launch{program: r.Program, args: []string{command, "--dispatch=" + string(t.Dispatch)}}
	flag := func(text string) { l.args = append(l.args, "--"+text) }
	if slices.Contains(stacks, t.Contender) {
		flag("stack=" + string(t.Contender))
		flag("provider=" + cmp.Or(r.Provider, "auto"))
		flag("device=" + r.Device)
	} else {
		flag("system=" + string(t.Contender))
	}
	for _, option := range t.Options.List() {
		switch option {
		case bench.OptionOneCore:
			l.core = 1
		case bench.OptionOneProc:
			l.env = append(l.env, "GOMAXPROCS=1")
		case bench.OptionSecure:
			flag("keyring=" + r.Keyring)
			flag("secure")
		case bench.OptionMultipath:
			if command == "serve" {
				flag("multipath")
			}
		case bench.OptionPlainBuffers:
			if command == "run" {
				flag("buffers=plain")
			}
		case bench.OptionIdle, bench.OptionMixed:
			if command == "run" {
				flag(string(option))
			}
		default:
			flag(string(option))
		}
	}
	return l
}

// finish waits for the client, stops the server, and returns the client's result.
func (p pair) finish() (bench.Result, error) {
	err := p.client.wait()
	if p.server != nil {
		if serverErr := p.server.stop(); serverErr != nil {
			err = errors.Join(err, fmt.Errorf("the server: %w", serverErr))
		}
	}
	var result bench.Result
	if decodeErr := json.Unmarshal([]byte(p.client.stdout.String()), &result); decodeErr != nil {
		return bench.Result{}, cmp.Or(err, fmt.Errorf("the client's result: %w", decodeErr))
	}
	// A client cannot know the conditions that its server ran under.
	for _, condition := range p.trial.Options.Conditions().List() {
		result.AddOption(condition)
	}
	return result, err
}
