package command

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/asyncmsgr/asyncmsgr/internal/bench/results"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/suite"
)

func newSoak() *cobra.Command {
	var s sweep
	var length time.Duration
	var stack results.Contender
	cmd := &cobra.Command{
		Use:   "soak",
		Short: "Run mixed sizes and reconnects, and watch for faults, leaks and growth",
		Long: `Soak sends verified messages of up to 4 MiB over lossless conns that are cut four
times a second, and samples the memory of both processes. It fails if a message
goes wrong or a chunk is leaked, and reports whether memory stayed flat.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := requirePositive(cmd, "duration"); err != nil {
				return err
			}
			on := []results.Contender{stack}
			if stack == "both" {
				on = []results.Contender{results.TCP, results.RDMA}
			}
			return s.carryOut(cmd, func(ctx context.Context, runner *suite.Runner) (results.Set, error) {
				set, err := runner.Soak(ctx, on, s.dispatch, s.options(), length)
				for _, soak := range set.Soaks {
					if soak.Failure != "" {
						err = errors.Join(err, fmt.Errorf("%s: %s", results.Name(soak.Result), soak.Failure))
					}
				}
				return set, err
			})
		},
	}
	s.addFlags(cmd.Flags())
	cmd.Flags().DurationVar(&length, "duration", 10*time.Minute, "how long to run")
	cmd.Flags().Var(oneOf(&stack, "both", results.TCP, results.RDMA), "stack", "what to soak")
	return cmd
}
