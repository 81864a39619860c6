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
	require.NoError(t, WriteText(&text, Tables(set), Notes(set)...))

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
	assert.Regexp(t, `(?s)^before\n.*\(plots/latency\.svg\).*-->\nafter\n$`, once)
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
