package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/report"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/results"
	"github.com/asyncmsgr/asyncmsgr/internal/cli"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/msgrtest"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/wrlog"
)

type running struct {
	endpoint
	workload bench.Workload
	load     string
	stream   bool
	connect  string
	paths    []string
	policy   multipath.Policy
	buffers  buffers
	cutEvery time.Duration
	json     bool

	// These are as they were when the run ended.
	logs     []wrlog.Dump
	carriers carriers
}

func newRun(peers []Peer) *cobra.Command {
	r := &running{endpoint: endpoint{peers: peers}, workload: bench.Workload{Size: 64}}
	cmd := &cobra.Command{
		Use:   "run --connect HOST:PORT",
		Short: "Measure one cell against a server",
		Example: `  msgrbench run --connect 10.0.0.2:7000 --stack rdma --size 4k --window 32
  msgrbench run --connect 10.0.0.2:7000 --load open-2k
  msgrbench run --connect 10.0.0.2:7000 --lossless --verify --count 1000000
  msgrbench run --path tcp://10.0.0.2:7000 --path rdma://10.0.1.2:7001 --policy min-latency`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return r.run(cmd) },
	}
	r.addFlags(cmd)
	flags, w := cmd.Flags(), &r.workload
	r.buffers.addFlag(flags)
	flags.StringVar(&r.connect, "connect", "", "the server's `[stack://]host:port`")
	flags.StringArrayVar(&r.paths, "path", nil, "a multipath `[stack://][src,]dst`; repeat it in place of --connect")
	flags.TextVar(&r.policy, "policy", r.policy, "the multipath `policy`: round-robin, min-inflight or min-latency")
	flags.StringVar(&r.load, "load", "", "make a daemon's calls, by the load's `name`; the server needs --dispatch concurrent")
	flags.BoolVar(&r.stream, "stream", false, "send on one stream for each conn; the server needs --dispatch concurrent")
	flags.Var(&w.Size, "size", "the payload, such as 64, 4k or 4 MiB; every unit is a power of 1024")
	flags.BoolVar(&w.Mixed, "mixed", false, "vary the payloads, from nothing up to --size")
	flags.IntVar(&w.Window, "window", 0, "requests in flight on each conn (default 1; with --rate 1024, or 64 callers)")
	flags.IntVar(&w.Conns, "conns", 1, "conns to the server")
	flags.DurationVar(&w.Duration, "duration", 0, "how long to measure (default 5s)")
	flags.Int64Var(&w.Count, "count", 0, "send this many requests on all conns together, in place of --duration")
	flags.DurationVar(&w.Warmup, "warmup", 0, "how long to warm up (default: a quarter of --duration, up to 200ms)")
	flags.IntVar(&w.Rate, "rate", 0, "open loop: requests a second, with latency counted from when each was due")
	flags.BoolVar(&w.Idle, "idle", false, "send nothing, and measure what the open conns cost")
	flags.BoolVar(&w.Verify, "verify", false, "check every sequence number and every byte, at both ends")
	flags.DurationVar(&w.Timeout, "timeout", time.Minute, "fail if no reply comes for this long")
	flags.DurationVar(&r.cutEvery, "cut-every", 0, "reset every socket this often, to exercise --lossless")
	flags.BoolVar(&r.json, "json", false, "print the result as one line of JSON")
	return cmd
}

func (r *running) checkFlags(cmd *cobra.Command) error {
	if err := cmp.Or(r.check(cmd), requirePositive(cmd, "window", "conns", "duration", "count", "rate", "timeout", "cut-every")); err != nil {
		return err
	}
	switch {
	case r.connect == "" && len(r.paths) == 0:
		return cli.Usagef("say where the server is, as in --connect 127.0.0.1:7000")
	case r.connect != "" && len(r.paths) > 0:
		return cli.Usagef("give --connect or --path, not both")
	case cmd.Flags().Changed("policy") && len(r.paths) == 0:
		return cli.Usagef("--policy needs --path")
	}
	switch w := &r.workload; {
	case r.work != "":
		w.Dispatch = results.DispatchOf(r.work)
	case r.stream:
		w.Dispatch = bench.Queued
	case cmd.Flags().Changed("load"):
		cell, err := results.FindLoad(r.load)
		if err != nil {
			return cli.Usagef("--load: %w", err)
		}
		w.Size, w.Window, w.Conns, w.Rate, w.Load, w.Dispatch = cell.Size, cell.Window, cell.Conns, cell.Rate, cell.Load, bench.Call
	default:
		w.Dispatch = r.dispatch
	}
	if cmd.Flags().Changed("warmup") && r.workload.Warmup == 0 {
		r.workload.Warmup = -1
	}
	if err := r.workload.Validate(); err != nil {
		return cli.Usagef("%w", err)
	}
	return nil
}

func (r *running) run(cmd *cobra.Command) error {
	if err := r.checkFlags(cmd); err != nil {
		return err
	}
	system, addr, err := r.newSystem(cmd)
	if err != nil {
		return err
	}
	if r.garbage {
		makeGarbage(cmd.Context())
	}
	bar := newProgress(cmd.ErrOrStderr())
	r.workload.Progress = func(part float64, replies int64) { bar.show(part, results.Count(float64(replies))+" replies") }
	var result bench.Result
	err = r.profiles.during(func() (err error) {
		result, err = bench.Run(cmd.Context(), system, addr, r.workload)
		return err
	})
	bar.clear()
	if result.Format == 0 {
		return err
	}
	return errors.Join(err, r.show(cmd, result))
}

func (r *running) newSystem(cmd *cobra.Command) (system bench.System, addr string, err error) {
	logger := r.logger(cmd)
	var stack msgr.Stack
	if len(r.paths) > 0 {
		if stack, addr, err = r.pathStack(logger); err != nil {
			return nil, "", err
		}
	} else {
		p, err := r.parsePlace("connect", r.connect)
		if err != nil {
			return nil, "", err
		}
		if !p.isMessenger() {
			if isLoad := r.load != ""; isLoad != (p.contender == results.Mux) {
				return nil, "", cli.Usagef("--load runs on the messenger and on %[1]s, and %[1]s runs nothing else", results.Mux)
			}
			system, err = r.rivalSystem(p.contender, nil)
			return system, p.addr, err
		}
		stack, addr = r.newStack(p.contender), p.addr
	}

	m, err := r.newMessenger(logger, msgr.ModeCRC)
	m.Stack, m.PlainBuffers = stack, r.buffers == plainBuffers
	var faulty *msgrtest.Faulty
	if r.cutEvery != 0 {
		faulty = msgrtest.NewFaulty(stack, msgrtest.Plan{})
		m.Stack = faulty
	}
	m.Attach = func(m *msgr.Messenger) (func() error, error) { return r.attach(cmd, m, faulty) }
	return r.messengerSystem(m, r.load != "" || r.stream, nil), addr, err
}

// attach starts what runs beside the client's messenger.
func (r *running) attach(cmd *cobra.Command, m *msgr.Messenger, faulty *msgrtest.Faulty) (detach func() error, err error) {
	stopObserving, err := r.observe(m, cmd.ErrOrStderr())
	if err != nil {
		return nil, err
	}
	ctx, stopCutting := context.WithCancel(context.Background())
	if faulty != nil {
		go every(ctx, r.cutEvery, faulty.Cut)
	}
	return func() error {
		stopCutting()
		r.logs, r.carriers = wrlog.Read(m.Network()), carriersOf(m.Network())
		return stopObserving()
	}, nil
}

func every(ctx context.Context, period time.Duration, fn func()) {
	for ticks := time.Tick(period); ; {
		select {
		case <-ticks:
			fn()
		case <-ctx.Done():
			return
		}
	}
}

func (r *running) show(cmd *cobra.Command, result bench.Result) error {
	result.Work = r.work
	if r.garbage {
		result.AddOption(results.OptionGarbage)
	}
	if result.System == results.Messenger {
		for _, option := range r.options().List() {
			if option != bench.OptionLossless { // The client knows whether the server agreed.
				result.AddOption(option)
			}
		}
		if len(r.paths) > 0 {
			r.carriers.describe(&result)
		}
		if len(r.logs) > 0 {
			result.AddOption(bench.OptionWRLog)
		}
	}
	// With --json, stdout has the result and nothing else.
	rest := cmd.OutOrStdout()
	var err error
	if r.json {
		rest, err = cmd.ErrOrStderr(), writeLines(cmd.OutOrStdout(), result)
	} else {
		err = report.WriteText(rest, []report.Table{report.Single(result), r.carriers.table()})
	}
	if r.wrLog && len(r.logs) == 0 {
		fmt.Fprintln(cmd.ErrOrStderr(), "There is no work request log, since the run did not use RDMA.")
	}
	for _, log := range r.logs {
		fmt.Fprintln(rest)
		err = errors.Join(err, log.WriteSummary(rest))
	}
	return err
}
