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
	}
	root.AddCommand(
		// One line for each command.
		newDoctor(),
	)
	return root
}
