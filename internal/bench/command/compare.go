package command

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/report"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/results"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/suite"
	"github.com/asyncmsgr/asyncmsgr/internal/cli"
	"github.com/asyncmsgr/asyncmsgr/msgr/cephx"
)

// A sweep is what compare and soak share: they start processes, and show a set.
type sweep struct {
	tuning
	host, out string
	format
}

func (s *sweep) addFlags(flags *pflag.FlagSet) {
	s.tuning.addFlags(flags)
	flags.StringVar(&s.host, "host", "127.0.0.1", "the local `address` to serve on; a RoCE card needs its own")
	flags.StringVar(&s.out, "out", "", "save the results and a report with plots in this `directory`")
	flags.BoolVar(&s.json, "json", false, "print one JSON object for each result, and no table")
	s.addTableFlags(flags)
}

// carryOut calls measure, and shows and saves what it got even if it failed.
func (s *sweep) carryOut(cmd *cobra.Command, measure func(context.Context, *suite.Runner) (results.Set, error)) error {
	if err := s.check(); err != nil {
		return err
	}
	if s.json && s.markdown {
		return cli.Usagef("give --json or --markdown, not both")
	}
	if s.out != "" {
		// Better to fail now than after minutes of measuring.
		if err := report.Prepare(s.out); err != nil {
			return err
		}
	}
	program, err := os.Executable()
	if err != nil {
		return err
	}
	bar := newProgress(cmd.ErrOrStderr())
	set, err := measure(cmd.Context(), &suite.Runner{
		Program: program, Host: strings.Trim(s.host, "[]"), Provider: string(s.provider), Device: s.device, Progress: bar.show,
	})
	bar.clear()
	if len(set.Results)+len(set.Soaks) == 0 {
		return err
	}
	set.Command = commandLine(cmd)
	// Saving comes first, since a closed pipe ends the program.
	var saveErr error
	if s.out != "" {
		saveErr = report.Save(s.out, set)
	}
	set.Failures = nil // They are in err, which goes to stderr.
	err = errors.Join(err, saveErr, s.show(cmd, set))
	if s.out != "" && saveErr == nil {
		fmt.Fprintln(cmd.ErrOrStderr(), "The report is in", cli.Text(filepath.Join(s.out, report.PageName)))
	}
	return err
}

// commandLine gives what was run, without the paths and addresses of this host.
func commandLine(cmd *cobra.Command) string {
	words := []string{filepath.Base(os.Args[0])}
	if cmd.HasParent() {
		words = append(words, cmd.Name())
	}
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		switch value := strings.Trim(flag.Value.String(), "[]"); {
		case flag.Name == "out", flag.Name == "json", flag.Name == "markdown", flag.Name == "brief":
		case flag.Name == "connect", flag.Name == "host":
			words = append(words, "--"+flag.Name, "ADDRESS")
		case value == flag.NoOptDefVal:
			words = append(words, "--"+flag.Name)
		default:
			words = append(words, "--"+flag.Name, value)
		}
	})
	return strings.Join(words, " ")
}

type comparison struct {
	sweep
	request suite.Request
	systems []string
	seeds   []uint
	buffers buffers
	connect string
}

func newCompare(peers []Peer) *cobra.Command {
	c := new(comparison)
	for _, peer := range peers {
		c.request.Peers = append(c.request.Peers, suite.Peer{
			Name: results.Contender(peer.Name), Calls: peer.Calls, Services: peer.Services != nil,
		})
	}
	cmd := &cobra.Command{
		Use:   "compare",
		Short: "Measure each stack and net.Conn, and print one table with the ratios",
		Long: `Compare starts a fresh server and client for each measurement, repeats them all in
interleaved rounds, and prints the medians. It measures the default dispatcher with
plain slices, and then Fast with pool buffers; --dispatch or --buffers picks one path.

The suite "loads" is what a daemon runs: Concurrent handlers, and Call with a deadline,
with default settings, beside a multiplexer over net.Conn.`,
		Example: `  msgrbench compare --suite loads --brief
  msgrbench compare --loads open-2k,disk --seed 7 --rounds 9
  msgrbench compare --out run1
  msgrbench compare --cells 64x1,4kx32,64x1:call --systems tcp,net.Conn --rounds 9
  msgrbench compare --suite scale
  msgrbench compare --connect other-host:7000    # which runs: msgrbench serve --all --listen :7000`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return c.run(cmd) },
	}
	standard := "standard"
	if len(peers) > 0 {
		standard = "peers"
	}
	flags := cmd.Flags()
	c.addFlags(flags)
	c.buffers.addFlag(flags)
	flags.StringSliceVar(&c.request.Suites, "suite", []string{standard}, "any of "+strings.Join(suite.Names(), ", "))
	flags.StringSliceVar(&c.request.Cells, "cells", nil, "measure only these, each SIZExWINDOW[xCONNS][@RATE][:call]")
	flags.StringSliceVar(&c.request.Loads, "loads", nil, "measure only these loads, each a `name` such as open-2k or drawn-7-3")
	flags.UintSliceVar(&c.seeds, "seed", nil, "measure eight loads drawn from this `number`, beside any --suite, --cells or --loads")
	flags.StringSliceVar(&c.systems, "systems", nil, "measure only these: "+join(c.contenders(), ", "))
	flags.IntVar(&c.request.Rounds, "rounds", 0, "times to repeat each measurement (default 4 for most)")
	flags.DurationVar(&c.request.Duration, "duration", 0, "length of each round (default 200ms for most)")
	flags.DurationVar(&c.request.TimeLimit, "time-limit", 0, "start no measurement after this long, but for the first round")
	flags.StringVar(&c.connect, "connect", "", "measure against \"msgrbench serve --all\" at this `host:port`")
	return cmd
}

func (c *comparison) contenders() []results.Contender {
	all := []results.Contender{results.TCP, results.RDMA, results.NetConn, results.TLS, results.Mux}
	for _, peer := range c.request.Peers {
		all = append(all, peer.Name)
	}
	return append(all, results.Tools...)
}

func (c *comparison) plan(cmd *cobra.Command) (suite.Plan, error) {
	request, given := c.request, cmd.Flags().Changed
	for _, text := range c.systems {
		system, err := pick(text, c.contenders())
		if err != nil {
			return suite.Plan{}, fmt.Errorf("--systems: %w", err)
		}
		request.Systems = append(request.Systems, system)
	}
	for _, seed := range c.seeds {
		request.Seeds = append(request.Seeds, uint64(seed))
	}
	switch {
	case given("suite"):
	case given("seed"):
		request.Suites = nil
	case c.out != "":
		request.Suites = append(request.Suites, "curves")
	}
	request.Options = c.options()
	if given("dispatch") || given("buffers") {
		request.Dispatch = c.dispatch
	}
	if c.buffers == plainBuffers {
		request.Options = request.Options.With(bench.OptionPlainBuffers)
	}
	if _, _, err := net.SplitHostPort(c.connect); c.connect != "" && err != nil {
		return suite.Plan{}, fmt.Errorf("--connect: %w", err)
	}
	return suite.NewPlan(request)
}

func (c *comparison) run(cmd *cobra.Command) error {
	if err := requirePositive(cmd, "rounds", "duration", "time-limit"); err != nil {
		return err
	}
	plan, err := c.plan(cmd)
	if err != nil {
		return cli.Usagef("%w", err)
	}
	return c.carryOut(cmd, func(ctx context.Context, runner *suite.Runner) (set results.Set, err error) {
		if c.connect != "" {
			if runner.Remote, err = suite.Discover(ctx, c.connect); err != nil {
				return set, err
			}
		}
		if slices.ContainsFunc(plan.Trials, func(t suite.Trial) bool { return t.Options.Has(bench.OptionSecure) }) {
			if runner.Keyring, err = temporaryKeyring(); err != nil {
				return set, err
			}
			defer os.Remove(runner.Keyring)
		}
		return runner.Run(ctx, plan)
	})
}

func temporaryKeyring() (path string, err error) {
	text, err := cephx.Keyring{defaultName: {Key: cephx.GenerateKey()}}.Encode()
	if err != nil {
		return "", err
	}
	file, err := os.CreateTemp("", "msgrbench-keyring")
	if err != nil {
		return "", err
	}
	_, err = file.Write(text)
	if err = errors.Join(err, file.Close()); err != nil {
		return "", errors.Join(err, os.Remove(file.Name()))
	}
	return file.Name(), nil
}
