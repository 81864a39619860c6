// Command msgrctl inspects and steers running messengers, and checks a host's
// fitness for them.
package main

import (
	"github.com/spf13/cobra"

	"github.com/asyncmsgr/asyncmsgr/internal/cli"
)

func main() { cli.Main(newRoot()) }

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "msgrctl",
		Short: "Inspect and steer running messengers",
		Long: `Inspect and steer running messengers, through the admin socket that an
application opens with admin.Listen. Name it with --socket or $` + socketVariable + `.`,
		Example: `  msgrctl top -s /run/osd.asok
  msgrctl conns -s /run/osd.asok --json
  msgrctl multipath policy -s /run/osd.asok min-latency`,
	}
	root.AddCommand(
		newDoctor(),
		newStatusCommand(),
		newConnsCommand(),
		newPeersCommand(),
		newCallsCommand(),
		newHoldersCommand(),
		newTopCommand(),
		newPerfCommand(),
		newMarkDownCommand(),
		newLogLevelCommand(),
		newMultipathCommand(),
		newWRLogCommand(),
		newRunCommand(),
		newKeygenCommand(),
		newPingCommand(),
	)
	return root
}
