package main

import (
	"encoding/json"
	"errors"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/asyncmsgr/asyncmsgr/internal/cli"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/doctor"
)

func newDoctor() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "doctor [DEVICE]",
		Short: "Check this host's RDMA devices, and say how to mend what is wrong",
		Long: `Lists RDMA devices, their ports, GIDs and completion vectors, and the memlock
limit, and sends messages from each port to itself. Run it as the user, and
under the limits, of the daemon that will use them.

It exits with 1 if it finds a problem, and with 0 if it has only advice.`,
		Example: `  msgrctl doctor
  sudo -u store msgrctl doctor mlx5_0 --json`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			report := doctor.Examine(cmd.Context(), strings.Join(args, ""))
			if err := cmd.Context().Err(); err != nil {
				return err
			}
			if err := writeReport(cmd.OutOrStdout(), report, asJSON); err != nil {
				return err
			}
			if !report.Healthy() {
				return errors.New("this host is not ready for RDMA")
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the report as JSON")
	return cmd
}

func writeReport(w io.Writer, report doctor.Report, asJSON bool) error {
	if asJSON {
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		return encoder.Encode(report)
	}
	var text strings.Builder
	if err := report.WriteText(&text); err != nil {
		return err
	}
	_, err := io.WriteString(w, cli.Lines(text.String()))
	return err
}
