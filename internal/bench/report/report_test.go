package report

import (
	"bytes"
	"encoding/xml"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/results"
)

func fixture(t *testing.T) results.Set {
	set, err := results.Load("../results/testdata/format1")
	require.NoError(t, err)
	return set
}

func read(t *testing.T, path ...string) string {
	content, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return string(content)
}

// words returns the text of an SVG, which must be well formed.
func words(t *testing.T, svg string) []string {
	var found []string
	for decoder := xml.NewDecoder(strings.NewReader(svg)); ; {
		token, err := decoder.Token()
		if err != nil {
			require.ErrorIs(t, err, io.EOF)
			return found
		}
		if text, ok := token.(xml.CharData); ok {
			found = append(found, string(text))
		}
	}
}

func TestSaveWritesEveryPlotAndOpensAgain(t *testing.T) {
	set, dir := fixture(t), filepath.Join(t.TempDir(), "new", "run")
	require.NoError(t, Save(dir, set))
	again, err := results.Load(dir)
	require.NoError(t, err)
	assert.Equal(t, set, again)

	assert.Equal(t, 1+len(set.Results)+len(set.Soaks), strings.Count(read(t, dir, results.FileName), "\n"), "each result has one line")

	plots := []string{"latency", "throughput", "tail", "load", "cpu", "soak"}
	for _, name := range plots {
		assert.Contains(t, strings.Join(words(t, read(t, dir, name+".svg")), "\n"), "msgr tcp", name)
		assert.Contains(t, read(t, dir, MarkdownName), "]("+name+".svg)")
	}
	page := read(t, dir, PageName)
	assert.Equal(t, len(plots), strings.Count(page, `src="data:image/svg`))
	assert.Equal(t, len(plots), strings.Count(page, "src="), "the page needs no other file")
}

func TestTextFromAFileStaysText(t *testing.T) {
	const hostile = "<script>x</script>|[a](b)\x1b[2J\n# $a$"
	set, dir := fixture(t), t.TempDir()
	set.Machine.CPU, set.Command, set.Notes, set.Results[0].System = hostile, hostile, []string{hostile}, hostile
	require.NoError(t, Save(dir, set))
	var text bytes.Buffer
	require.NoError(t, WriteText(&text, append(Tables(set), Summary(set)...), Notes(set)...))

	assert.NotContains(t, text.String(), "\x1b")
	assert.NotContains(t, read(t, dir, PageName), "<script")
	assert.Contains(t, words(t, read(t, dir, "tail.svg")), plain(hostile))
	markdown := read(t, dir, MarkdownName)
	assert.Equal(t, 4, strings.Count(markdown, `\<script\>x\</script\>\|\[a\](b)`))
	assert.Equal(t, 4, strings.Count(markdown, "<script"))
}

func TestEmbedReplacesOnlyWhatIsBetweenTheMarks(t *testing.T) {
	set, dir := fixture(t), t.TempDir()
	document := filepath.Join(dir, "performance.md")
	require.NoError(t, os.WriteFile(document, []byte("before\n"+beginMark+"stale\n"+endMark+"\nafter\n"), 0o600))
	require.NoError(t, Embed(document, filepath.Join(dir, "plots"), set))
	once := read(t, document)
	assert.Regexp(t, `(?s)^before\n.*Standard cells.*\(plots/report\.md\).*-->\nafter\n$`, once)
	assert.NotContains(t, once, "stale")
	require.NoError(t, Embed(document, filepath.Join(dir, "plots"), set))
	assert.Equal(t, once, read(t, document))

	require.NoError(t, os.WriteFile(document, []byte("unmarked"), 0o600))
	require.ErrorContains(t, Embed(document, dir, set), "needs the lines")
	assert.Equal(t, "unmarked", read(t, document))
}

func TestRatiosAreToNetConnInTheSameCell(t *testing.T) {
	set := fixture(t)
	ours, _ := set.Find(results.TCP.At(results.Small).Call())
	theirs, _ := set.Find(results.NetConn.At(results.Small))
	row := measurement(set, ours)
	assert.Equal(t, []string{results.Ratio(ours.MsgsPerSec / theirs.MsgsPerSec), results.Ratio(ours.P50 / theirs.P50)}, row[len(row)-3:len(row)-1])
}

// measured returns a result whose every figure is x in one round, and 2x in another.
func measured(key results.Key, x float64) bench.Result {
	r := bench.Result{Format: bench.Format, Setup: bench.Setup{
		System: string(key.Contender), Dispatch: key.Dispatch, Options: key.Options.List(),
		Size: key.Size, Window: key.Window, Conns: key.Conns, Rate: key.Rate, Load: key.Load,
	}}
	if key.IsOurs() {
		r.System, r.Stack = results.Messenger, r.System
	}
	rounds := []bench.Result{r, r}
	for i, x := range []float64{x, 2 * x} {
		rounds[i].Figures = bench.Figures{MsgsPerSec: x, BytesPerSec: x, P50: x, P99: x, CPUPerMsg: x}
	}
	return results.Merge(rounds)[0]
}

func TestTheLoadsFitOneScreen(t *testing.T) {
	set := results.Set{Format: bench.Format}
	for _, cell := range results.Loads {
		onSHM := measured(results.RDMA.At(cell), 300_000)
		onSHM.Provider = "shm"
		set.Results = append(set.Results, measured(results.Mux.At(cell), 20_000), measured(results.TCP.At(cell), 10_000), onSHM)
	}
	var screen strings.Builder
	require.NoError(t, WriteText(&screen, Summary(set), append(Notes(set), "Machine")...))
	assert.Less(t, strings.Count(screen.String(), "\n"), 24)
	assert.NotRegexp(t, `.{101}`, screen.String())
	assert.Regexp(t, `open-2k +CPU each +30.0 ms +15.0 ms +0.50× \(0.50–0.50\) +450 ms +15.0× \(15.0–15.0\)\n`, screen.String())

	dir := t.TempDir()
	require.NoError(t, Save(dir, set))
	assert.Contains(t, words(t, read(t, dir, "loads-cpu.svg")), "cache-misses ")
	assert.Contains(t, read(t, dir, MarkdownName), "| disk | 32 callers on 4 conns | 4 KiB | 8 B | 1 in 1 blocks for 150 µs |")
	assert.Contains(t, read(t, dir, MarkdownName), "|  | msgr tcp | 15.0 k/s | 15.0 ms | 15.0 ms | 15.0 ms |"+strings.Repeat(" 0.50× (0.50–0.50) |", 4))
}

func TestAFeatureIsBesideItsPlainRival(t *testing.T) {
	bare := results.TCP.At(results.Large)
	set := results.Set{Results: []bench.Result{
		measured(results.NetConn.At(results.Large), 2), measured(results.TLS.At(results.Large), 4), measured(bare, 8),
		measured(bare.With(bench.OptionSecure), 1), measured(bare.With(bench.OptionNetconn), 1), measured(bare.With(bench.OptionMultipath), 1),
	}}
	var rows []string
	for _, row := range featuresTable(set).Rows {
		rows = append(rows, strings.Join([]string{row.Cells[0], row.Cells[3], row.Cells[6]}, " "))
	}
	assert.Equal(t, []string{"secure crypto/tls 0.25× (0.25–0.25)", "netconn net.Conn 0.50× (0.50–0.50)", "multipath msgr tcp 0.12× (0.12–0.12)"}, rows)
}
