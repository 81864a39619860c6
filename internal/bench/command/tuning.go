package command

import (
	"fmt"
	"time"

	"github.com/spf13/pflag"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/results"
	"github.com/asyncmsgr/asyncmsgr/internal/cli"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
)

const maxLoops = 1024

// tuning is the flags that every command that measures has.
type tuning struct {
	provider             rdma.Provider
	device               string
	setup                rdma.Setup
	loops                int
	spin                 time.Duration
	lossless, noChecksum bool
	dispatch             bench.Dispatch
}

// addFlags takes any ways to dispatch that only its command has.
func (t *tuning) addFlags(flags *pflag.FlagSet, more ...bench.Dispatch) {
	flags.Var(oneOf(&t.provider, rdma.Auto, rdma.Verbs, rdma.SHM), "provider", "for RDMA; auto takes a card if there is one, else shm")
	flags.StringVar(&t.device, "device", "", "the RDMA device's `name` (default: the one with the local address)")
	flags.Var(oneOf(&t.setup, rdma.SetupTCP, rdma.SetupCM), "setup", "how to connect queue pairs; iWARP needs cm")
	flags.IntVar(&t.loops, "loops", 0, "event loops in each process (default: the messenger's)")
	flags.DurationVar(&t.spin, "spin", 0, "the longest that a loop spins; negative for never (default: the messenger's)")
	flags.BoolVar(&t.lossless, "lossless", false, "reconnect and replay; give it to both ends")
	flags.BoolVar(&t.noChecksum, "no-checksum", false, "skip payload checksums, if both ends agree")
	flags.Var(oneOf(&t.dispatch, append([]bench.Dispatch{bench.Fast, bench.Queued, bench.Call}, more...)...), "dispatch",
		"on the loop; off it; or, on a client, by blocking Call from a goroutine for each window slot")
}

func (t *tuning) check() error {
	if t.loops < 0 || t.loops > maxLoops {
		return cli.Usagef("--loops must be between 1 and %d, not %d", maxLoops, t.loops)
	}
	return nil
}

// options returns the departures from the defaults, each spelled as its flag.
func (t *tuning) options() results.Options {
	var options results.Options
	for option, set := range map[bench.Option]bool{
		bench.OptionLossless:                           t.lossless,
		bench.OptionNoChecksum:                         t.noChecksum,
		bench.Option(fmt.Sprint("loops=", t.loops)):    t.loops != 0,
		bench.Option(fmt.Sprint("spin=", t.spin)):      t.spin != 0,
		bench.Option(fmt.Sprintf("setup=%s", t.setup)): t.setup != rdma.SetupTCP,
	} {
		if set {
			options = options.With(option)
		}
	}
	return options
}

// buffers says where a payload lies.
type buffers string

const (
	poolBuffers  buffers = "pool"
	plainBuffers buffers = "plain"
)

func (b *buffers) addFlag(flags *pflag.FlagSet) {
	flags.Var(oneOf(b, poolBuffers, plainBuffers), "buffers", "the payload is in pool buffers, or in a Go slice")
}
