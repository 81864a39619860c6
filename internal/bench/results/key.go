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
	Mux      Contender = "mux"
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
	Load          bench.Load
}

// Workload returns the cell as a client puts it on a server.
func (c Cell) Workload(dispatch bench.Dispatch) bench.Workload {
	return bench.Workload{Size: c.Size, Window: c.Window, Conns: c.Conns, Rate: c.Rate, Load: c.Load, Dispatch: dispatch}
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
	return c, parts[5] != "", c.Workload(bench.Fast).Validate()
}

func (c Cell) String() string {
	if c.IsLoad() {
		return c.Load.Name
	}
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
	return o.only(bench.OptionIdle, bench.OptionMixed, bench.OptionOneCore, bench.OptionOneProc, OptionGarbage)
}

// OfServer returns the options that a server must be started with.
func (o Options) OfServer() Options {
	return o.only(bench.OptionLossless, bench.OptionMultipath, bench.OptionNetconn, bench.OptionNoChecksum, bench.OptionSecure, bench.OptionWRLog)
}

func (o Options) only(options ...bench.Option) Options {
	return o.Without(o.Without(options...).List()...)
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
	key := Key{Contender: c, Cell: cell, Dispatch: bench.Fast}
	switch {
	case cell.Work != "":
		key.Dispatch = DispatchOf(cell.Work)
	case cell.IsLoad():
		key.Dispatch = bench.Call
	}
	return key
}

// IsOurs reports whether k is for one of the messenger's stacks.
func (k Key) IsOurs() bool { return slices.Contains(Stacks, k.Contender) }

// isPrescribed reports whether k's work decides how it dispatches and where its payloads
// lie, so that it has no default path and no tuned one.
func (k Key) isPrescribed() bool {
	return k.Work != "" || k.IsLoad() || k.Options.Has(bench.OptionStream) || k.Options.Has(bench.OptionNetconn)
}

// Adjusted returns k as flags change it: with a dispatch in place of the fast one,
// unless that is empty, and with those of the options that it can take.
func (k Key) Adjusted(dispatch bench.Dispatch, options Options) Key {
	switch {
	case k.Contender == TLS, slices.Contains(Tools, k.Contender), k.Contender == GRPC && k.Work != "":
		return k
	case !k.IsOurs():
		options = options.only(bench.OptionNoChecksum)
	case k.Work != "", k.Options.Has(bench.OptionNetconn):
		options = options.Without(bench.OptionPlainBuffers, bench.OptionLossless)
	case k.isPrescribed():
		options = options.Without(bench.OptionPlainBuffers)
	case k.Dispatch == bench.Fast:
		k.Dispatch = cmp.Or(dispatch, bench.Fast)
	}
	return k.With(options.List()...)
}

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
	switch {
	case !k.IsOurs():
		return bench.Fast
	case k.IsLoad(), k.Options.Has(bench.OptionStream):
		return bench.Concurrent
	case k.Options.Has(OptionQueuedServer):
		return bench.Queued
	case k.Dispatch == bench.Call:
		return bench.Fast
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
	k := Key{Contender(r.System), Cell{r.Size, r.Window, r.Conns, r.Rate, r.Work, r.Load}, r.Dispatch, ""}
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
	case k.isPrescribed():
	case k.Dispatch == bench.Queued:
		notes = append(notes, string(bench.Queued))
	case k.IsOurs() && !k.Options.Has(bench.OptionPlainBuffers):
		notes = append(notes, "tuned")
	}
	if k.Dispatch == bench.Call && !k.isPrescribed() {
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
