package results

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
	"github.com/asyncmsgr/asyncmsgr/internal/bytesize"
)

// maxFile is some fifty times the largest set that msgrbench writes.
const maxFile = 64 << 20

// Load reads a saved set, given its file or its directory. It also takes what
// --json prints, as lines or in an array; repeats of one setup become its rounds.
func Load(path string) (Set, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		path = filepath.Join(path, FileName)
	}
	file, err := os.Open(path)
	if err != nil {
		return Set{}, err
	}
	defer file.Close()
	set, err := Read(file)
	if err != nil {
		return Set{}, fmt.Errorf("%s: %w", path, err)
	}
	return set, nil
}

// Read is [Load] from a stream, which is UTF-8 unless a byte-order mark says not.
func Read(r io.Reader) (Set, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), maxFile+1))
	if err != nil {
		return Set{}, err
	}
	if len(text) > maxFile {
		return Set{}, fmt.Errorf("it is over the limit of %s", bytesize.Exact(maxFile))
	}
	var set Set
	for decoder := json.NewDecoder(bytes.NewReader(text)); ; {
		var raw json.RawMessage
		err := decoder.Decode(&raw)
		if errors.Is(err, io.EOF) {
			break
		}
		end := int(decoder.InputOffset())
		if err != nil {
			// A Decoder's own offsets leave out the space between values.
			return Set{}, cmp.Or(span{text, end, len(text)}.decode(&raw), err)
		}
		if err := set.take(span{text, end - len(raw), end}); err != nil {
			return Set{}, err
		}
	}
	if len(set.Results)+len(set.Soaks) == 0 {
		return Set{}, errors.New("it holds no results")
	}
	set.Format, set.Results = bench.Format, Merge(set.Results)
	return set, nil
}

// take adds a set, a result, or an array of them.
func (s *Set) take(value span) error {
	values := []span{value}
	if value.text()[0] == '[' {
		var elements []json.RawMessage
		if err := value.decode(&elements); err != nil {
			return err
		}
		values = value.locate(elements)
	}
	for _, value := range values {
		part, err := decodePart(value)
		if err != nil {
			return err
		}
		s.Add(part)
	}
	return nil
}

// decodePart decodes a set, or a result as a set of one.
func decodePart(value span) (Set, error) {
	if value.text()[0] != '{' {
		return Set{}, value.blame(fmt.Errorf("%.20q is not a result of msgrbench", value.text()))
	}
	// The format comes first, since a newer one may not decode.
	var head struct {
		Format int `json:"format"`
	}
	if err := cmp.Or(value.decode(&head), value.blame(checkFormat(head.Format))); err != nil {
		return Set{}, err
	}
	var file struct {
		Set
		Results []json.RawMessage `json:"results"`
	}
	if err := value.decode(&file); err != nil {
		return Set{}, err
	}
	results := value.locate(file.Results)
	if file.Results == nil && file.Soaks == nil {
		results = []span{value}
	}
	for _, result := range results {
		var r bench.Result
		if err := cmp.Or(result.decode(&r), result.blame(check(r))); err != nil {
			return Set{}, err
		}
		file.Set.Results = append(file.Set.Results, r)
	}
	for i, soak := range file.Soaks {
		if err := check(soak.Result); err != nil {
			return Set{}, fmt.Errorf("soak %d: %w", i+1, err)
		}
	}
	return file.Set, nil
}

func checkFormat(format int) error {
	switch {
	case format > bench.Format:
		return fmt.Errorf("format %d needs a newer msgrbench: this one reads format %d", format, bench.Format)
	case format < 1:
		return errors.New(`not a result of msgrbench: it has no "format"`)
	}
	return nil
}

func check(r bench.Result) error {
	if err := checkFormat(r.Format); err != nil {
		return err
	}
	if r.System == "" || r.Size < 0 || r.Window < 1 || r.Conns < 1 || r.Rate < 0 {
		return errors.New(`it needs a "system", a "size", and a "window" and "conns" of at least 1`)
	}
	if r.Dispatch != bench.Fast && r.Dispatch != bench.Queued && r.Dispatch != bench.Call {
		return fmt.Errorf("its dispatch is %q, not fast, queued or call", r.Dispatch)
	}
	for _, f := range append(slices.Clone(r.Rounds), r.Figures) {
		figures := []float64{f.Seconds, f.MsgsPerSec, f.BytesPerSec, f.P50, f.P99, f.P999, f.Max, f.CPUPerMsg, f.AllocsPerMsg}
		if slices.Min(figures) < 0 || slices.Max(figures) > 1e18 {
			return errors.New("a figure is negative or absurdly large")
		}
	}
	return checkNames(r.Setup)
}

var (
	nameSyntax = regexp.MustCompile(`^(\w([ -~]*\w)?)?$`)
	knownNames = slices.Concat([]Contender{Messenger, NetConn, TLS, Mux, Gnet, Netpoll, GRPC, DRPC, "shm", "verbs"}, Stacks, Tools)
)

// checkNames refuses a name that has been retyped. It would pass for another system's,
// whose rounds are pooled and compared in another way.
func checkNames(s bench.Setup) error {
	for _, name := range []string{s.System, s.Stack, s.Provider} {
		resembles := func(known Contender) bool { return strings.EqualFold(name, string(known)) && name != string(known) }
		if !nameSyntax.MatchString(name) || slices.ContainsFunc(knownNames, resembles) {
			return fmt.Errorf("%q is not a system, stack or provider as msgrbench spells them", name)
		}
	}
	return nil
}

// Add puts other's measurements in s, which keeps its own description if it has one.
func (s *Set) Add(other Set) {
	if s.Machine.Cores == 0 {
		s.Time, s.Machine, s.Server = other.Time, other.Machine, other.Server
	}
	if s.Command != "" && other.Command != "" {
		s.Command += "; "
	}
	s.Command += other.Command
	s.Results = append(s.Results, other.Results...)
	s.Soaks = append(s.Soaks, other.Soaks...)
	s.Targets = append(s.Targets, other.Targets...)
	s.Notes = append(s.Notes, other.Notes...)
	s.Failures = append(s.Failures, other.Failures...)
}
