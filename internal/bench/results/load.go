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
	"slices"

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
	decoder := json.NewDecoder(bytes.NewReader(text))
	for {
		var value json.RawMessage
		err := decoder.Decode(&value)
		if errors.Is(err, io.EOF) {
			break
		}
		at := decoder.InputOffset() - int64(len(value))
		if err == nil {
			err = set.take(value)
		} else if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(text[at:], &value)); ok {
			// A Decoder's own offsets leave out the space between values.
			at, err = at+max(syntax.Offset-1, 0), fmt.Errorf("not JSON: %w", syntax)
		}
		if err != nil {
			return Set{}, fmt.Errorf("line %d: %w", 1+bytes.Count(text[:at], []byte("\n")), err)
		}
	}
	if len(set.Results)+len(set.Soaks) == 0 {
		return Set{}, errors.New("it holds no results")
	}
	set.Format, set.Results = bench.Format, Merge(set.Results)
	return set, nil
}

// take adds a set, a result, or an array of them.
func (s *Set) take(value json.RawMessage) error {
	values := []json.RawMessage{value}
	if value[0] == '[' {
		if err := json.Unmarshal(value, &values); err != nil {
			return err
		}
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

func decodePart(value json.RawMessage) (Set, error) {
	var head struct {
		Format  int             `json:"format"`
		Results json.RawMessage `json:"results"`
	}
	if value[0] != '{' {
		return Set{}, fmt.Errorf("%.20q is not a result of msgrbench", value)
	}
	// The format comes first, since a newer one may not decode.
	if err := cmp.Or(json.Unmarshal(value, &head), checkFormat(head.Format)); err != nil {
		return Set{}, err
	}
	var part Set
	var err error
	if head.Results != nil {
		err = json.Unmarshal(value, &part)
	} else {
		part.Results = make([]bench.Result, 1)
		err = json.Unmarshal(value, &part.Results[0])
	}
	if err != nil {
		return Set{}, err
	}
	for i, r := range part.Results {
		if err := check(r); err != nil {
			return Set{}, fmt.Errorf("result %d: %w", i+1, err)
		}
	}
	return part, nil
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
