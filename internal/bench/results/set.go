package results

import (
	"bytes"
	"encoding/json"
	"slices"
	"time"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
)

// FileName is the name of a saved [Set] in its directory.
const FileName = "results.json"

// A Set is the outcome of one comparison or soak.
type Set struct {
	Format int       `json:"format"`
	Time   time.Time `json:"time,omitzero"`
	// Command is the command line, without paths.
	Command string  `json:"command,omitempty"`
	Machine Machine `json:"machine,omitzero"`
	// Server is set if the server was on another host.
	Server  *Machine       `json:"server,omitempty"`
	Results []bench.Result `json:"results"`
	Soaks   []Soak         `json:"soaks,omitempty"`
	// Targets is only in older files, and is kept so that saving one again loses nothing.
	Targets []string `json:"targets,omitempty"`
	// Notes say what was left out and why, and Failures what failed.
	Notes    []string `json:"notes,omitempty"`
	Failures []string `json:"failures,omitempty"`
}

// Encode returns the set as JSON, with a line for each result.
func (s Set) Encode() ([]byte, error) {
	text, err := json.Marshal(s)
	// Only a result begins so: a quote in any text has a backslash before it.
	const result = `{"format":`
	text = bytes.ReplaceAll(text, []byte(result), []byte("\n"+result))
	return append(bytes.TrimSpace(text), '\n'), err
}

// A Soak is a long run of mixed sizes and reconnects.
type Soak struct {
	Result bench.Result `json:"result"`
	Memory []Footprint  `json:"memory"`
	// Failure is empty if both processes ended cleanly, with every chunk back
	// in its pool.
	Failure string `json:"failure,omitempty"`
}

// A Footprint is the resident memory of the two processes at one time.
type Footprint struct {
	Seconds     float64 `json:"seconds"`
	ClientBytes float64 `json:"client_bytes"`
	ServerBytes float64 `json:"server_bytes"`
}

// Growth returns the peak memory of the last third of the soak over that of the
// middle third, for the process that grew more. The first third is for the pools
// to find their size. It is zero if there are too few samples.
func (s Soak) Growth() float64 {
	n := len(s.Memory)
	middle, last := peak(s.Memory[n/3:2*n/3]), peak(s.Memory[2*n/3:])
	if middle.ClientBytes == 0 || middle.ServerBytes == 0 {
		return 0
	}
	return max(last.ClientBytes/middle.ClientBytes, last.ServerBytes/middle.ServerBytes)
}

// IsFlat reports whether there are enough samples to say that memory did not grow.
func (s Soak) IsFlat() bool { return s.Growth() != 0 && s.Growth() <= 1.1 }

// Peak returns the most memory that each process had.
func (s Soak) Peak() Footprint { return peak(s.Memory) }

func peak(samples []Footprint) Footprint {
	var most Footprint
	for _, f := range samples {
		most.ClientBytes, most.ServerBytes = max(most.ClientBytes, f.ClientBytes), max(most.ServerBytes, f.ServerBytes)
	}
	return most
}

// Find returns the result with the given key.
func (s Set) Find(key Key) (bench.Result, bool) {
	i := slices.IndexFunc(s.Results, func(r bench.Result) bool { return KeyOf(r) == key })
	if i < 0 {
		return bench.Result{}, false
	}
	return s.Results[i], true
}

// Baseline returns the result of net.Conn in r's cell and under its conditions.
// For a service it is grpc-go's, and for a load the multiplexer's.
func (s Set) Baseline(r bench.Result) (bench.Result, bool) {
	key := KeyOf(r)
	if key.Work != "" {
		return s.Find(GRPC.At(key.Cell))
	}
	baseline := NetConn.At(key.Cell)
	if key.IsLoad() {
		baseline = Mux.At(key.Cell)
	}
	baseline.Options = key.Options.Conditions()
	if unchecked, ok := s.Find(baseline.With(bench.OptionNoChecksum)); ok && key.Options.Has(bench.OptionNoChecksum) {
		return unchecked, true
	}
	return s.Find(baseline)
}
