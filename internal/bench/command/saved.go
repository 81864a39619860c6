package command

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/report"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/results"
	"github.com/asyncmsgr/asyncmsgr/internal/cli"
)

func newDiff() *cobra.Command {
	return &cobra.Command{
		Use:   "diff BEFORE AFTER",
		Short: "Say which changes between two saved runs exceed the noise",
		Long: `Diff compares two runs, each a directory from --out or a file of --json lines.
A change exceeds the noise if it is at least 2% and a Mann-Whitney test of the
rounds gives p < 0.03, which takes four rounds or more in each run.`,
		Args: cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, paths []string) error {
			before, beforeErr := results.Load(paths[0])
			after, afterErr := results.Load(paths[1])
			if err := errors.Join(beforeErr, afterErr); err != nil {
				return err
			}
			table, notes := report.Diff(before, after)
			if len(table.Rows) == 0 {
				return errors.New("the two runs have no measurement in common")
			}
			return report.WriteText(cmd.OutOrStdout(), []report.Table{table}, notes...)
		},
	}
}

func newReport() *cobra.Command {
	var out, document string
	var printed format
	cmd := &cobra.Command{
		Use:   "report RUN...",
		Short: "Show saved runs again, or join them in one report",
		Long: `Report prints the tables of saved runs, each a directory from --out or a file of
--json lines. Where runs measured the same thing, their rounds are pooled.`,
		Example: "  msgrbench report run1 soak1 --out docs/performance --embed docs/performance.md",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, paths []string) error {
			if document != "" && out == "" {
				return cli.Usagef("--embed needs --out, for the plots")
			}
			set, err := loadAll(paths)
			if err != nil {
				return err
			}
			if out == "" {
				return printed.show(cmd, set)
			}
			if err := report.Save(out, set); err != nil || document == "" {
				return err
			}
			return report.Embed(document, out, set)
		},
	}
	cmd.Flags().StringVar(&out, "out", "", "write the report to this `directory`, and print nothing")
	cmd.Flags().StringVar(&document, "embed", "", "also put it between the msgrbench marks of this Markdown `file`")
	printed.addTableFlags(cmd.Flags())
	return cmd
}

func loadAll(paths []string) (results.Set, error) {
	all := results.Set{Format: bench.Format}
	for _, path := range paths {
		set, err := results.Load(path)
		if err != nil {
			return results.Set{}, err
		}
		if a, b := all.Machine, set.Machine; a.Cores != 0 && b.Cores != 0 && a.String() != b.String() {
			return results.Set{}, fmt.Errorf("%s is from another machine (%v), so no ratio would hold", path, b)
		}
		all.Add(set)
	}
	all.Results = results.Merge(all.Results)
	return all, nil
}
