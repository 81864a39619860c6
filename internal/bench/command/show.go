package command

import (
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/asyncmsgr/asyncmsgr/internal/bench/report"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/results"
	"github.com/asyncmsgr/asyncmsgr/internal/cli"
)

// A format says how to print a set. With no field set, it is in full, as tables of text.
type format struct{ json, markdown, brief bool }

func (f *format) addTableFlags(flags *pflag.FlagSet) {
	flags.BoolVar(&f.markdown, "markdown", false, "print the tables as Markdown")
	flags.BoolVar(&f.brief, "brief", false, "print only the main figures, with the stacks side by side")
}

func (f format) show(cmd *cobra.Command, set results.Set) error {
	tables := report.Tables(set)
	if summary := report.Summary(set); f.brief && len(summary) > 0 {
		tables = summary
	}
	switch {
	case f.json:
		return showLines(cmd, set)
	case f.markdown:
		_, err := io.WriteString(cmd.OutOrStdout(), report.Markdown(set, tables))
		return err
	}
	notes := append(report.Notes(set), "Machine: "+set.Machine.String()+".")
	if set.Server != nil {
		notes = append(notes, "Server: "+set.Server.String()+".")
	}
	return report.WriteText(cmd.OutOrStdout(), tables, notes...)
}

// showLines prints the results as JSON, and all else on stderr.
func showLines(cmd *cobra.Command, set results.Set) error {
	for _, note := range set.Notes {
		fmt.Fprintln(cmd.ErrOrStderr(), cli.Lines(note))
	}
	lines := slices.Clone(set.Results)
	for _, soak := range set.Soaks {
		lines = append(lines, soak.Result)
	}
	return writeLines(cmd.OutOrStdout(), lines...)
}
