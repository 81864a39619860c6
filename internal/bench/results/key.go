package results

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
)

// A Contender is a stack of the messenger, or another system.
type Contender string

// The contenders that reports know by name.
const (
	TCP      Contender = "tcp"
	RDMA     Contender = "rdma"
	NetConn  Contender = "net.Conn"
	TLS      Contender = "crypto/tls"
	Gnet     Contender = "gnet"
	Netpoll  Contender = "netpoll"
	GRPC     Contender = "grpc"
	DRPC     Contender = "drpc"
	UCX      Contender = "ucx"
	Iperf    Contender = "iperf3"
	Perftest Contender = "perftest"
	Sockperf Contender = "sockperf"
)

var (
	// Stacks are the messenger's contenders.
	Stacks = []Contender{TCP, RDMA}
	// Tools are other projects' benchmarks, which show the limit of a transport.
	Tools = []Contender{Sockperf, Iperf, UCX, Perftest}
)

// The options that only a comparison knows of.
const (
	// OptionGarbage has goroutines that allocate hard in both processes.
	OptionGarbage bench.Option = "garbage"
	// OptionQueuedServer sends blocking calls to the default dispatcher, not to a fast one.
	OptionQueuedServer bench.Option = "queued-server"
)

// Messenger is the system name of our own results.
const Messenger = "asyncmsgr"

// A Cell is the shape of a load. Its zero fields are not defaults: see [NewCell].
type Cell struct {
	Size          bench.Size
	Window, Conns int
	Rate          int
	Work          bench.Work
}

// NewCell returns a closed loop on one conn.
func NewCell(size bench.Size, window int) Cell { return Cell{Size: size, Window: window, Conns: 1} }

// The cells of the suites.
var (
	Ping   = NewCell(64, 1)
	Small  = NewCell(64, 64)
	Page1  = NewCell(4*bench.KiB, 1)
	Page   = NewCell(4*bench.KiB, 32)
	Medium = NewCell(64*bench.KiB, 16)
	Large  = NewCell(4*bench.MiB, 4)

	// Standard are the cells of every comparison.
	Standard = []Cell{Ping, Small, Page1, Page, Medium, Large}

	Huge      = NewCell(256*bench.MiB, 2)
	Busy      = Cell{Size: 64, Window: 1, Conns: 1000}
	Quiet     = Cell{Size: 64, Window: 1024, Conns: 1, Rate: 1000}
	IdleFew   = Cell{Size: 64, Window: 1, Conns: 16}
	IdleCrowd = Cell{Size: 64, Window: 1, Conns: 10_000}
)

var cellSyntax = regexp.MustCompile(`(?i)^\s*([^x×*]+)[x×*]\s*(\d{1,9})\s*(?:[x×*]\s*(\d{1,9})\s*)?(?:@\s*(\d{1,9})\s*)?(:\s*call)?\s*$`)

// ParseCell reads SIZExWINDOW[xCONNS][@RATE][:call].
func ParseCell(text string) (c Cell, call bool, err error) {
	parts := cellSyntax.FindStringSubmatch(text)
	if parts == nil {
		return Cell{}, false, fmt.Errorf("%q is not a cell such as 4kx32, 64x1:call, 64x1x1000 or 64x1024@5000", text)
	}
	if c.Size, err = bench.ParseSize(parts[1]); err != nil {
		return Cell{}, false, err
	}
	c.Window, _ = strconv.Atoi(parts[2])
	c.Conns, _ = strconv.Atoi(cmp.Or(parts[3], "1"))
	c.Rate, _ = strconv.Atoi(cmp.Or(parts[4], "0"))
	if c.Window == 0 || c.Conns == 0 {
		return Cell{}, false, fmt.Errorf("cell %q has a window or conns of zero", text)
	}
	return c, parts[5] != "", bench.Workload{Size: c.Size, Window: c.Window, Conns: c.Conns, Rate: c.Rate}.Validate()
}

func (c Cell) String() string {
	text := fmt.Sprintf("%v × %d", c.Size, c.Window)
	if c.Rate != 0 {
		text = fmt.Sprintf("%v at %s/s", c.Size, Count(float64(c.Rate)))
	}
	if c.Conns != 1 {
		text += fmt.Sprintf(", %s conns", Count(float64(c.Conns)))
	}
	if c.Work != "" {
		text = fmt.Sprintf("%s, %s", c.Work, text)
	}
	return text
}

// Options is a set of options in a form that can be compared.
type Options string

// With returns the set with more options in it.
func (o Options) With(more ...bench.Option) Options {
	names := strings.Fields(string(o))
	for _, option := range more {
		names = append(names, string(option))
	}
	slices.Sort(names)
	return Options(strings.Join(slices.Compact(names), " "))
}

// List returns the options in order.
func (o Options) List() []bench.Option {
	var list []bench.Option
	for name := range strings.FieldsSeq(string(o)) {
		list = append(list, bench.Option(name))
	}
	return list
}

// Without returns the set with some options taken out.
func (o Options) Without(options ...bench.Option) Options {
	return Options("").With(slices.DeleteFunc(o.List(), func(option bench.Option) bool { return slices.Contains(options, option) })...)
}

// Has reports whether option is in the set.
func (o Options) Has(option bench.Option) bool { return slices.Contains(o.List(), option) }

// Conditions returns the options that any system can be put under. The rest are
// features of the messenger.
func (o Options) Conditions() Options {
	conditions := []bench.Option{bench.OptionIdle, bench.OptionMixed, bench.OptionOneCore, bench.OptionOneProc, OptionGarbage}
	return Options("").With(slices.DeleteFunc(conditions, func(c bench.Option) bool { return !o.Has(c) })...)
}

// A Key says what was measured, or is to be.
type Key struct {
	Contender Contender
	Cell
	Dispatch bench.Dispatch
	Options  Options
}

// At returns the key of c in a cell. For the messenger, that is on the tuned path:
// fast dispatch and pool buffers, as the flags have it when none is given.
func (c Contender) At(cell Cell) Key {
	if cell.Work != "" {
		return Key{Contender: c, Cell: cell, Dispatch: DispatchOf(cell.Work)}
	}
	return Key{Contender: c, Cell: cell, Dispatch: bench.Fast}
}

// IsOurs reports whether k is for one of the messenger's stacks.
func (k Key) IsOurs() bool { return slices.Contains(Stacks, k.Contender) }

// Default returns k on the default path: the default dispatcher, and plain slices.
func (k Key) Default() Key {
	if k.Dispatch == bench.Call {
		return k.With(bench.OptionPlainBuffers, OptionQueuedServer)
	}
	k.Dispatch = bench.Queued
	return k.With(bench.OptionPlainBuffers)
}

// IsDefault reports whether k is on the default path.
func (k Key) IsDefault() bool { return k == k.Default() }

// ServerDispatch returns how the server of k dispatches.
func (k Key) ServerDispatch() bench.Dispatch {
	if k.Options.Has(OptionQueuedServer) {
		return bench.Queued
	}
	return k.Dispatch
}

// Bare returns k with no options but those that make its path.
func (k Key) Bare() Key {
	bare := k
	bare.Options = ""
	if k.IsDefault() {
		return bare.Default()
	}
	return bare
}

// Call returns k with blocking calls.
func (k Key) Call() Key {
	k.Dispatch = bench.Call
	return k
}

// With returns k with more options.
func (k Key) With(options ...bench.Option) Key {
	k.Options = k.Options.With(options...)
	return k
}

// KeyOf returns the key of a result.
func KeyOf(r bench.Result) Key {
	k := Key{Contender(r.System), Cell{r.Size, r.Window, r.Conns, r.Rate, r.Work}, r.Dispatch, ""}
	if r.System == Messenger {
		k.Contender = Contender(r.Stack)
	}
	return k.With(r.Options...)
}

func (k Key) String() string { return fmt.Sprintf("%s%s, %v", k.Contender, k.Variant(), k.Cell) }

// Variant gives the path, the way of calling and the options, in brackets after a space.
func (k Key) Variant() string {
	var notes []string
	switch {
	case k.IsDefault():
		notes = append(notes, "default")
		k.Options = k.Options.Without(bench.OptionPlainBuffers, OptionQueuedServer)
	case k.Work != "":
	case k.Dispatch == bench.Queued:
		notes = append(notes, string(bench.Queued))
	case k.IsOurs() && !k.Options.Has(bench.OptionPlainBuffers):
		notes = append(notes, "tuned")
	}
	if k.Dispatch == bench.Call && k.Work == "" {
		notes = append(notes, string(bench.Call))
	}
	notes = append(notes, strings.Fields(string(k.Options))...)
	if len(notes) == 0 {
		return ""
	}
	return " (" + strings.Join(notes, ", ") + ")"
}

// Name says what a result is of, with the provider if it ran on RDMA.
func Name(r bench.Result) string {
	switch {
	case r.System != Messenger:
		return r.System
	case r.Provider != "":
		return "msgr " + r.Stack + "/" + r.Provider
	}
	return "msgr " + r.Stack
}
