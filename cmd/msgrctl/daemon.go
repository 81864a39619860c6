package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/asyncmsgr/asyncmsgr/internal/asok"
	"github.com/asyncmsgr/asyncmsgr/internal/cli"
)

const socketVariable = "MSGRCTL_SOCKET"

// A daemon is the process behind an admin socket, as the flags give it.
type daemon struct {
	socket  string
	timeout time.Duration
	json    bool
}

func newDaemon(cmd *cobra.Command) *daemon {
	d := &daemon{}
	flags := cmd.Flags()
	flags.StringVarP(&d.socket, "socket", "s", "", "the `path` of the admin socket (default $"+socketVariable+")")
	flags.DurationVar(&d.timeout, "timeout", 10*time.Second, "how long to wait for a reply")
	flags.BoolVar(&d.json, "json", false, "print JSON, not a table")
	return d
}

// ask runs a command, decodes its reply into result, and also returns it as it came.
func (d *daemon) ask(ctx context.Context, request asok.Request, result any) ([]byte, error) {
	socket := cmp.Or(d.socket, os.Getenv(socketVariable))
	switch {
	case socket == "":
		return nil, cli.Usagef("name the admin socket with --socket or $%s", socketVariable)
	case d.timeout <= 0:
		return nil, cli.Usagef("--timeout must be positive")
	}
	ctx, cancel := context.WithTimeout(ctx, d.timeout)
	defer cancel()
	body, err := asok.Call(ctx, socket, request)
	if err != nil || result == nil {
		return body, err
	}
	if err := json.Unmarshal(body, result); err != nil {
		return nil, fmt.Errorf("the reply to %q is not a messenger's: %w", request.Prefix, err)
	}
	return body, nil
}

// adminCommand makes cmd send one request, whose arguments are the command
// line's under the given names, and print the reply as JSON or through show.
func adminCommand[T any](cmd *cobra.Command, prefix string, argNames []string, show func(io.Writer, T) error) *cobra.Command {
	d := newDaemon(cmd)
	if cmd.ValidArgs == nil {
		cmd.ValidArgsFunction = cobra.NoFileCompletions
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		request := asok.Request{Prefix: prefix, Args: map[string]string{}}
		for i, arg := range args {
			request.Args[argNames[i]] = arg
		}
		var result T
		body, err := d.ask(cmd.Context(), request, &result)
		switch {
		case err != nil:
			return err
		case d.json:
			return printBody(cmd.OutOrStdout(), body)
		}
		return show(cmd.OutOrStdout(), result)
	}
	return cmd
}

// printBody changes nothing in our own daemons' JSON, which is escaped already.
func printBody(w io.Writer, body []byte) error {
	_, err := fmt.Fprintln(w, cli.Lines(strings.TrimRight(string(body), "\n")))
	return err
}

func newRunCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run [WORD...]",
		Short: "Run any command of the admin socket, such as the application's own",
		Long:  "Run any command of the admin socket, and print its JSON. With no words, list the commands.",
		Example: `  msgrctl run -s /run/osd.asok
  msgrctl run -s /run/osd.asok scrub start pool7`,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	d := newDaemon(cmd)
	cmd.RunE = func(cmd *cobra.Command, words []string) error {
		var known map[string]asok.Description
		body, err := d.ask(cmd.Context(), asok.Request{Prefix: asok.Describe}, &known)
		switch {
		case err != nil:
			return err
		case len(words) == 0 && !d.json:
			return showCommands(cmd.OutOrStdout(), known)
		case len(words) > 0:
			request, ok := bestMatch(known, words)
			if !ok {
				return cli.Usagef("the daemon has no command that fits %q; 'msgrctl run' lists them", strings.Join(words, " "))
			}
			if body, err = d.ask(cmd.Context(), request, nil); err != nil {
				return err
			}
		}
		return printBody(cmd.OutOrStdout(), body)
	}
	return cmd
}

// bestMatch prefers "scrub start" to "scrub POOL".
func bestMatch(known map[string]asok.Description, words []string) (best asok.Request, found bool) {
	for _, description := range known {
		if request, ok := description.Match(words); ok && len(request.Prefix) > len(best.Prefix) {
			best, found = request, true
		}
	}
	return best, found
}

func showCommands(w io.Writer, known map[string]asok.Description) error {
	table := cli.NewTable(w, "COMMAND", "WHAT IT DOES")
	byUsage := func(a, b asok.Description) int { return strings.Compare(a.String(), b.String()) }
	for _, description := range slices.SortedFunc(maps.Values(known), byUsage) {
		table.Row(description, description.Help)
	}
	return table.Flush()
}
