package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/asyncmsgr/asyncmsgr/internal/cli"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/doctor"
)

// A doctorReport is about one host, or two.
type doctorReport interface {
	Healthy() bool
	WriteText(io.Writer) error
}

type doctorFlags struct {
	listen, connect string
	asJSON          bool
}

func newDoctor() *cobra.Command {
	var flags doctorFlags
	cmd := &cobra.Command{
		Use:   "doctor [DEVICE]",
		Short: "Check RDMA on this host or between two, and say how to mend what is wrong",
		Long: `Lists RDMA devices, their ports, GIDs and completion vectors, and the memlock
limit, and sends messages from each port to itself. Run it as the user, and
under the limits, of the daemon that will use them.

To try the network too, run it with --listen on one host and --connect on
another. They try each port and set-up: sizes from 1 byte to 4 MiB in both
directions, many conns and a reconnect, verifying every byte. Both print the
same report, which has no host names or addresses. Firewalls must let in TCP on
the listener's port and on the next one.

It exits with 1 if it finds a problem, and with 0 if it has only advice.`,
		Example: `  msgrctl doctor
  sudo -u store msgrctl doctor mlx5_0 --json
  msgrctl doctor --listen :7000
  msgrctl doctor --connect 10.0.0.2:7000 >report.txt`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return flags.run(cmd, strings.Join(args, "")) },
	}
	cmd.Flags().BoolVar(&flags.asJSON, "json", false, "print the report as JSON")
	cmd.Flags().StringVar(&flags.listen, "listen", "", "wait at `host:port` for another host's doctor, and serve it once")
	cmd.Flags().StringVar(&flags.connect, "connect", "", "try the network to the doctor that listens at `host:port`")
	cmd.MarkFlagsMutuallyExclusive("listen", "connect")
	return cmd
}

func (f *doctorFlags) run(cmd *cobra.Command, device string) (err error) {
	var report doctorReport
	verdict := "these hosts are not ready for RDMA"
	switch {
	case cmd.Flags().Changed("listen"):
		report, err = serveDoctor(cmd, f.listen, device)
	case cmd.Flags().Changed("connect"):
		report, err = doctor.Dial(cmd.Context(), f.connect, device, func(t doctor.Trial) {
			fmt.Fprintln(cmd.ErrOrStderr(), cli.Text(t.String()))
		})
	default:
		report, verdict = doctor.Examine(cmd.Context(), device), "this host is not ready for RDMA"
		err = cmd.Context().Err()
	}
	if err != nil {
		return err
	}
	if err := writeReport(cmd.OutOrStdout(), report, f.asJSON); err != nil {
		return err
	}
	if !report.Healthy() {
		return errors.New(verdict)
	}
	return nil
}

func serveDoctor(cmd *cobra.Command, addr, device string) (doctor.PairReport, error) {
	listener, err := doctor.Listen(addr, device)
	if err != nil {
		return doctor.PairReport{}, err
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "Listening on %v. On the other host, run: msgrctl doctor --connect THIS_HOST:%d\n", listener.Addr(), listener.Addr().Port())
	report, err := listener.Serve(cmd.Context())
	return report, errors.Join(err, listener.Close())
}

func writeReport(w io.Writer, report doctorReport, asJSON bool) error {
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
