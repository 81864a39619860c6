package results

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
)

// line is a result with only the fields that format 1 began with.
const line = `{"format":1,"system":"asyncmsgr","stack":"rdma","provider":"shm","dispatch":"fast",` +
	`"size":64,"window":1,"conns":1,"messages":900,"seconds":3,"msgs_per_sec":300,"bytes_per_sec":19200,` +
	`"p50_us":1.5,"p99_us":2.5,"p999_us":3.5,"cpu_us_per_msg":4.5,"allocs_per_msg":0.5,` +
	`"lost":1,"duplicated":2,"reordered":3,"corrupt":4,"reconnects":5}`

var lineResult = bench.Result{
	Format: 1,
	Setup:  bench.Setup{System: "asyncmsgr", Stack: "rdma", Provider: "shm", Dispatch: bench.Fast, Size: 64, Window: 1, Conns: 1},
	Figures: bench.Figures{
		Messages: 900, Seconds: 3, MsgsPerSec: 300, BytesPerSec: 19200, P50: 1.5, P99: 2.5, P999: 3.5, CPUPerMsg: 4.5, AllocsPerMsg: 0.5,
	},
	Faults:     &bench.Faults{Lost: 1, Duplicated: 2, Reordered: 3, Corrupt: 4},
	Reconnects: 5,
}

// Saved results must open for ever, so never change a fixture: add another. Those in a
// commit's folder are as that release wrote them. The one in format1 is pieced together
// to have every field. None of their figures means anything.
func TestSavedResultsKeepEveryValue(t *testing.T) {
	paths, err := filepath.Glob("testdata/*/*")
	require.NoError(t, err)
	require.GreaterOrEqual(t, len(paths), 6)
	for _, path := range paths {
		saved, err := os.ReadFile(path)
		require.NoError(t, err)
		set, err := Load(path)
		require.NoError(t, err)
		if filepath.Ext(path) == ".jsonl" {
			saved = fmt.Appendf(nil, `{"format":1,"results":[%s]}`, bytes.ReplaceAll(bytes.TrimSpace(saved), []byte("\n"), []byte(",")))
		}
		again, err := json.Marshal(set)
		require.NoError(t, err)
		assert.JSONEq(t, string(saved), string(again), path)
	}
}

func TestReadTakesResultsAsPeopleSaveThem(t *testing.T) {
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(line + "\r\n")
	require.NoError(t, err)
	for name, text := range map[string]string{
		"a line":          line + "\n",
		"blank lines":     "\r\n\r\n" + line + "\r\n\r\n",
		"byte-order mark": "\ufeff" + line,
		"UTF-16":          wide,
		"an array":        " [" + line + "]",
		"indented":        strings.ReplaceAll(line, ",", ",\n\t"),
		"a later field":   strings.Replace(line, "{", `{"joules":{"per_msg":1},`, 1),
		"a set":           `{"format":1,"results":[` + line + `]}`,
	} {
		set, err := Read(strings.NewReader(text))
		require.NoError(t, err, name)
		assert.Equal(t, []bench.Result{lineResult}, set.Results, name)
	}
}

func TestReadNamesTheCause(t *testing.T) {
	for text, want := range map[string]string{
		"":                                       "no results",
		"[]":                                     "no results",
		line + "\n\nlistening on :7000":          "line 3: not JSON",
		line + "\n" + line[:40]:                  "line 2: not JSON: unexpected end",
		"\n7":                                    `line 2: "7" is not a result`,
		`{"name":"x"}`:                           `no "format"`,
		`{"format":2,"size":"4k"}`:               "format 2 needs a newer msgrbench",
		`{"format":1}`:                           `needs a "system"`,
		strings.Replace(line, "fast", "Fast", 1): `dispatch is "Fast"`,
		strings.Replace(line, "rdma", "RDMA", 1): `"RDMA" is not a system, stack`,
		strings.Replace(line, "msgr", "msgr ", 1): `"asyncmsgr " is not a system`,
		`{"format":1,"soaks":[{"result":{}}]}`:    "soak 1: ",
		strings.Replace(line, "1.5", "-1.5", 1):   "negative",
		strings.Replace(line, "1.5", `"1,5"`, 1):  "p50_us",
	} {
		_, err := Read(strings.NewReader(text))
		assert.ErrorContains(t, err, want, text)
	}
}

func TestReadNamesTheLineAndTheField(t *testing.T) {
	saved, err := os.ReadFile("testdata/1161382/results.json")
	require.NoError(t, err)
	for name, text := range map[string]string{"a set": string(saved), "an array": "\n[" + line + ",\n" + string(saved) + "]"} {
		for field, value := range map[string]string{"p99_us": `"1,5"`, "cores": "2.5", "window": "[]", "system": "7", "time": `"today"`} {
			at := strings.LastIndex(text, `"`+field+`": `)
			_, rest, _ := strings.Cut(text[at:], ",")
			_, err := Read(strings.NewReader(fmt.Sprintf("%s%q: %s,%s", text[:at], field, value, rest)))
			assert.Regexp(t, fmt.Sprintf(`^line %d: "(%s|today)" `, 1+strings.Count(text[:at], "\n"), field), err, name)
		}
	}
	_, err = Read(strings.NewReader(`{"format":1,"results":[` + "\n" + line + ",\n" + strings.Replace(line, "fast", "slow", 1) + "]}"))
	assert.ErrorContains(t, err, "line 3: its dispatch")
}

func FuzzRead(f *testing.F) {
	f.Add(line + "\n" + line)
	f.Add(`[{"format":1,"results":[` + line + `],"soaks":[{"memory":[{}]}]}]`)
	f.Fuzz(func(t *testing.T, text string) {
		if set, err := Read(strings.NewReader(text)); err == nil {
			_, onlyBefore, onlyAfter := Diff(set, set)
			require.Empty(t, append(onlyBefore, onlyAfter...))
		}
	})
}

// rounds returns a result whose rates and times are all the given figures.
func rounds(key Key, figures ...float64) bench.Result {
	var all []bench.Result
	for _, x := range figures {
		r := bench.Result{
			Setup: bench.Setup{
				System: string(key.Contender), Dispatch: key.Dispatch, Options: key.Options.List(),
				Size: key.Size, Window: key.Window, Conns: key.Conns, Rate: key.Rate,
			},
			Figures: bench.Figures{MsgsPerSec: x, BytesPerSec: x, P50: x},
			Tail:    []bench.Quantile{{Part: 0.5, Micros: x}},
		}
		if key.Contender == TCP || key.Contender == RDMA {
			r.System, r.Stack = Messenger, r.System
		}
		all = append(all, r)
	}
	return Merge(all)[0]
}

func TestMergeTakesMediansAndAddsFaults(t *testing.T) {
	r := rounds(TCP.At(Ping), 30, 1000, 10, 20, 5)
	assert.Equal(t, bench.Figures{MsgsPerSec: 20, BytesPerSec: 20, P50: 20}, r.Figures)
	assert.Equal(t, []bench.Quantile{{Part: 0.5, Micros: 20}}, r.Tail)

	onCard := lineResult
	onCard.Provider = "verbs"
	merged := Merge([]bench.Result{lineResult, onCard, lineResult})
	require.Len(t, merged, 2, "providers are never pooled")
	assert.Equal(t, &bench.Faults{Lost: 2, Duplicated: 4, Reordered: 6, Corrupt: 8}, merged[0].Faults)
}

func TestDiffTellsChangeFromNoise(t *testing.T) {
	steady := []float64{100, 101, 99, 102, 98}
	for name, test := range map[string]struct {
		cell          Cell
		before, after []float64
		want          Finding
	}{
		"a higher rate":       {Small, steady, []float64{110, 111, 109, 112, 108}, Better},
		"a longer round trip": {Ping, steady, []float64{110, 111, 109, 112, 108}, Worse},
		"a shorter one":       {Ping, steady, []float64{90, 91, 89, 92}, Better},
		"wide rounds":         {Small, steady, []float64{130, 80, 140, 70, 120}, Noise},
		"a sure trifle":       {Small, []float64{1000, 1001, 1002, 1003}, []float64{1004, 1005, 1006, 1007}, Noise},
		"all the same":        {Small, []float64{1, 1, 1, 1}, []float64{1, 1, 1, 1}, Noise},
		"three rounds":        {Small, steady, []float64{200, 201, 202}, TooFewRounds},
	} {
		key := TCP.At(test.cell)
		changes, _, onlyAfter := Diff(Set{Results: []bench.Result{rounds(key, test.before...)}},
			Set{Results: []bench.Result{rounds(key.With(bench.OptionLossless), 1), rounds(key, test.after...)}})
		require.Len(t, changes, 1, name)
		assert.Equal(t, test.want, changes[0].Finding, name)
		assert.Len(t, onlyAfter, 1, name)
	}
}

func TestSoakFindsGrowthButNotWarmingUp(t *testing.T) {
	verdict := func(serverBytes func(i float64) float64) bool {
		var soak Soak
		for i := range 90 {
			soak.Memory = append(soak.Memory, Footprint{ClientBytes: 100, ServerBytes: serverBytes(float64(i))})
		}
		return soak.IsFlat()
	}
	assert.True(t, verdict(func(i float64) float64 { return min(10*i, 200) }))
	assert.False(t, verdict(func(i float64) float64 { return 100 + i }))
	assert.False(t, verdict(func(float64) float64 { return 0 }), "no samples prove nothing")
}

func TestParseCell(t *testing.T) {
	for text, want := range map[string]Cell{
		"64x1": Ping, "4 KiB × 32": Page, "4MX4": Large, "64x1x1000": Busy, "64x1024@1000": Quiet, "64*64:CALL": Small,
	} {
		cell, call, err := ParseCell(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, cell, text)
		assert.Equal(t, strings.Contains(text, ":"), call, text)
	}
	for _, text := range []string{"", "64", "x1", "64x0", "64x1x0", "64x999999", "1gx1", "64x1:fast"} {
		_, _, err := ParseCell(text)
		assert.Error(t, err, text)
	}
}

func FuzzParseCell(f *testing.F) {
	f.Add("4kx32x2@10:call")
	f.Fuzz(func(t *testing.T, text string) {
		if cell, _, err := ParseCell(text); err == nil {
			require.Positive(t, cell.Window*cell.Conns)
		}
	})
}

func TestFormats(t *testing.T) {
	assert.Equal(t,
		[]string{"0.362 µs", "10.0 µs", "1.00 ms", "2000 s", Unknown, "2.45 M/s", "1,234,567", "999"},
		[]string{Micros(0.362), Micros(9.999), Micros(999.7), Micros(2e9), Micros(0), PerSecond(2_451_000), Count(1234567), Count(999)})
}
