// Package cli is what the project's commands share: exit codes, the version,
// and output that is safe for a terminal.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"
)

// An ExitCode is how a command ended.
type ExitCode int

// The exit codes.
const (
	OK       ExitCode = 0
	Failed   ExitCode = 1
	BadUsage ExitCode = 2
)

// version is set by the linker in release archives.
var version string

// Version returns the version that the program was built from.
func Version() string {
	if info, ok := debug.ReadBuildInfo(); version == "" && ok && info.Main.Version != "" {
		return info.Main.Version
	}
	if version == "" {
		return "(devel)"
	}
	return version
}

// Main runs a command and exits. The first SIGINT or SIGTERM cancels the
// command's context, and a second ends the program.
func Main(root *cobra.Command) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	os.Exit(int(Run(ctx, root, os.Args[1:])))
}

// Run runs a command, with --version and shell completion, and prints its error.
// What a RunE returns is a failure, unless it came from [Usagef]. All that is
// rejected before RunE is bad usage.
func Run(ctx context.Context, root *cobra.Command, args []string) ExitCode {
	root.Version = fmt.Sprintf("%s %s %s/%s", Version(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetArgs(append([]string{}, args...)) // Nil would mean os.Args.
	root.InitDefaultCompletionCmd(args...)
	started := false
	watch(root, &started)

	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return OK
	}
	fmt.Fprintf(root.ErrOrStderr(), "%s: %s\n", root.Name(), Lines(err.Error()))
	if started && !errors.As(err, new(usageError)) {
		return Failed
	}
	fmt.Fprintf(root.ErrOrStderr(), "Run '%s --help' for usage.\n", cmd.CommandPath())
	return BadUsage
}

// watch has each command note that it has started. It also makes a command that
// only groups others reject an unknown one, where cobra would print help.
func watch(cmd *cobra.Command, started *bool) {
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			*started = true
			return run(cmd, args)
		}
	} else if cmd.Run == nil && cmd.HasParent() {
		cmd.Args = cobra.NoArgs
		cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	}
	for _, sub := range cmd.Commands() {
		watch(sub, started)
	}
}

type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

// Usagef is fmt.Errorf for a mistake on the command line.
func Usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }
