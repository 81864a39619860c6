// Package command is the msgrbench command line. It is a package so that a program
// can add systems of its own to the comparison, as bench/peers does.
package command

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
	"github.com/asyncmsgr/asyncmsgr/internal/cli"
)

// A Peer is a further system to compare.
type Peer struct {
	// Name is what flags call it, and must be the System of its results.
	Name string
	// Calls says that it has blocking calls as well as streams.
	Calls bool
	// New returns the system, with or without a CRC-32C of each payload.
	New func(checksum bool) bench.System
	// Services, if not nil, returns a system that does the work through generated
	// stubs: on the peer's own transport, or on the messenger if over is not nil.
	// Its server passes each write on to the replicas.
	Services func(work bench.Work, replicas []string, over *bench.Messenger) bench.System
}

// Main runs msgrbench with the program's arguments, and exits.
func Main(peers ...Peer) { cli.Main(newRoot(peers)) }

func newRoot(peers []Peer) *cobra.Command {
	root := newCompare(peers)
	root.Use, root.Short = "msgrbench", "Measure the messenger"
	root.Example = `  msgrbench    # TCP and RDMA against net.Conn
  msgrbench serve --listen :7000
  msgrbench run --connect 10.0.0.2:7000 --size 4k --window 32`
	root.Long = `msgrbench measures the messenger, on TCP and on RDMA, beside plain net.Conn.

A request carries a payload and gets an 8-byte reply, as a write to a storage
daemon does. With no command, msgrbench runs "compare".

The exit status is 0 for a clean run, 1 if a run fails or finds a fault, and 2
for bad usage.`
	root.AddCommand(newCompare(peers), newServe(peers), newRun(peers), newSoak(), newDiff(), newReport())
	return root
}

// A choice is a flag that takes one of a few words, in any letter case.
type choice[T ~string] struct {
	value   *T
	allowed []T
}

// oneOf returns a choice whose default is the first word.
func oneOf[T ~string](value *T, allowed ...T) choice[T] {
	*value = allowed[0]
	return choice[T]{value, allowed}
}

func (c choice[T]) String() string { return string(*c.value) }

func (c choice[T]) Set(text string) (err error) {
	*c.value, err = pick(text, c.allowed)
	return err
}

func (c choice[T]) Type() string { return join(c.allowed, "|") }

// pick finds text among some words. A word with a slash also answers to its end.
func pick[T ~string](text string, words []T) (T, error) {
	i := slices.IndexFunc(words, func(word T) bool {
		_, end, cut := strings.Cut(string(word), "/")
		text := strings.TrimSpace(text)
		return strings.EqualFold(text, string(word)) || cut && strings.EqualFold(text, end)
	})
	if i < 0 {
		return "", fmt.Errorf("%q is not one of %s", text, join(words, ", "))
	}
	return words[i], nil
}

func join[T ~string](words []T, separator string) string {
	texts := make([]string, len(words))
	for i, word := range words {
		texts[i] = string(word)
	}
	return strings.Join(texts, separator)
}

// requirePositive rejects a zero or negative value in those of the flags that
// were given, where the code behind them would take zero for the default.
func requirePositive(cmd *cobra.Command, names ...string) error {
	for _, name := range names {
		flag := cmd.Flag(name)
		if text := flag.Value.String(); flag.Changed && (text == "0" || text == "0s" || text[0] == '-') {
			return cli.Usagef("--%s must be more than zero, not %s", name, text)
		}
	}
	return nil
}

func writeLines(w io.Writer, all ...bench.Result) error {
	encoder := json.NewEncoder(w)
	for _, result := range all {
		if err := encoder.Encode(result); err != nil {
			return err
		}
	}
	return nil
}
