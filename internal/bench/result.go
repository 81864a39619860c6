package bench

import (
	"fmt"
	"slices"
)

// Format is the version of [Result]'s JSON. Fields may be added within a format,
// but none is removed or changes its meaning.
const Format = 1

// A Result is the measurement of one system under one workload.
type Result struct {
	Format int `json:"format"`
	Setup
	Figures
	// Faults is nil unless the run was verified.
	*Faults
	Reconnects int64 `json:"reconnects"`
	// Fallback says why the conns did not get a faster transport, if they tried.
	Fallback string `json:"fallback,omitempty"`
	// Tail is the distribution of latency, as far as the samples reach.
	Tail []Quantile `json:"tail,omitempty"`
	// Idle is set for a run of idle conns.
	Idle *IdleCost `json:"idle,omitempty"`
	// Rounds is set if the measurement was repeated. Each of Figures is then
	// the median of these.
	Rounds []Figures `json:"rounds,omitempty"`
}

// A Setup says what was measured.
type Setup struct {
	// System is "asyncmsgr", "net.Conn" or a peer's name.
	System string `json:"system"`
	Stack  string `json:"stack"`
	// Provider is "verbs" or "shm" for RDMA, and otherwise empty.
	Provider string   `json:"provider"`
	Dispatch Dispatch `json:"dispatch"`
	Size     Size     `json:"size"`
	Window   int      `json:"window"`
	Conns    int      `json:"conns"`
	// Rate is the requests offered each second in an open loop.
	Rate int `json:"rate,omitempty"`
	// Work is set if the requests went through generated gRPC stubs.
	Work Work `json:"work,omitempty"`
	// Load is set for a daemon's calls. Size is then their request, and Window the
	// callers on each conn.
	Load Load `json:"load,omitzero"`
	// Options lists, in order, what else differed from the defaults.
	Options []Option `json:"options,omitempty"`
}

// Work names what a service does for each request, such as "unary" or "read".
type Work string

// An Option is a departure from the defaults that may change the figures.
type Option string

// The options. Their names are those of msgrbench's flags, where there is one.
const (
	OptionIdle         Option = "idle"
	OptionLossless     Option = "lossless"
	OptionMixed        Option = "mixed"
	OptionMultipath    Option = "multipath"
	OptionNetconn      Option = "netconn"
	OptionNoChecksum   Option = "no-checksum"
	OptionOneCore      Option = "one-core" // Both processes were pinned to one core.
	OptionOneProc      Option = "gomaxprocs=1"
	OptionPlainBuffers Option = "plain-buffers"
	OptionSecure       Option = "secure"
	OptionStream       Option = "stream"
	OptionWRLog        Option = "wr-log"
)

// AddOption adds o to s.Options, unless it is there.
func (s *Setup) AddOption(o Option) {
	if i, found := slices.BinarySearch(s.Options, o); !found {
		s.Options = slices.Insert(slices.Clone(s.Options), i, o)
	}
}

// Figures are what one run measured. Latencies are round trips in microseconds.
// A tool that does not measure a figure leaves it zero.
type Figures struct {
	// Messages counts the requests that were answered.
	Messages    int64   `json:"messages"`
	Seconds     float64 `json:"seconds"`
	MsgsPerSec  float64 `json:"msgs_per_sec"`
	BytesPerSec float64 `json:"bytes_per_sec"`
	P50         float64 `json:"p50_us"`
	P99         float64 `json:"p99_us"`
	P999        float64 `json:"p999_us"`
	Max         float64 `json:"max_us"`
	// CPUPerMsg and AllocsPerMsg cover both processes.
	CPUPerMsg    float64 `json:"cpu_us_per_msg"`
	AllocsPerMsg float64 `json:"allocs_per_msg"`
	// SlowestConn is the replies on the slowest of several conns over the mean.
	SlowestConn float64 `json:"slowest_conn,omitempty"`
	// Round is the same in the figures that one round of a comparison took side by
	// side. It is when that round began, in microseconds since 1970.
	Round int64 `json:"round,omitempty"`
}

// A Quantile is the latency that a part of the requests did not exceed.
type Quantile struct {
	Part   float64 `json:"q"`
	Micros float64 `json:"us"`
}

// IdleCost is what it costs to keep conns open. Memory and goroutines are the
// server's, since the client also holds the harness's state for each conn.
type IdleCost struct {
	// BytesPerConn is resident memory, which leaves out the kernel's sockets.
	BytesPerConn      float64 `json:"bytes_per_conn"`
	GoroutinesPerConn float64 `json:"goroutines_per_conn"`
	// The CPU figures are in percent of one core.
	ServerCPUPercent float64 `json:"server_cpu_percent"`
	ClientCPUPercent float64 `json:"client_cpu_percent"`
}

// Faults counts the requests that went wrong, on their way out or back.
type Faults struct {
	Lost       int64 `json:"lost"`
	Duplicated int64 `json:"duplicated"`
	Reordered  int64 `json:"reordered"`
	Corrupt    int64 `json:"corrupt"`
}

func (f *Faults) note(faults Tag) {
	if faults&tagDuplicated != 0 {
		f.Duplicated++
	}
	if faults&tagReordered != 0 {
		f.Reordered++
	}
	if faults&tagCorrupt != 0 {
		f.Corrupt++
	}
}

// Summary gives the four counts in words.
func (f Faults) Summary() string {
	return fmt.Sprintf("%d lost, %d duplicated, %d reordered, %d corrupt", f.Lost, f.Duplicated, f.Reordered, f.Corrupt)
}
