// Package report shows results: as text for a terminal, and as Markdown, SVG and
// one self-contained HTML page. Results may come from a file or another host, so
// every string in them is treated as plain text.
package report

import (
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/jedib0t/go-pretty/v6/text"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/results"
	"github.com/asyncmsgr/asyncmsgr/internal/cli"
)

// A Table is a titled grid of text.
type Table struct {
	Title  string
	Header []string
	// Words is how many columns hold words. The rest hold figures.
	Words int
	Rows  []Row
}

// A Row is one line of a [Table].
type Row struct {
	Cells []string
	// Opens is set on the first row of a group.
	Opens bool
	// Ours is set on a row about the messenger.
	Ours bool
}

// add appends a row. Its first cell names its group, and is shown once.
func (t *Table) add(cells ...string) {
	row := Row{Cells: cells, Opens: true}
	for i := len(t.Rows) - 1; i >= 0; i-- {
		if t.Rows[i].Opens {
			row.Opens = t.Rows[i].Cells[0] != cells[0]
			break
		}
	}
	if !row.Opens {
		cells[0] = ""
	}
	t.Rows = append(t.Rows, row)
}

// addResult is add for a row that shows one result.
func (t *Table) addResult(r bench.Result, cells ...string) {
	t.add(cells...)
	t.Rows[len(t.Rows)-1].Ours = r.System == results.Messenger
}

// plain keeps a string on one line, and free of anything that a terminal obeys.
func plain(s string) string { return cli.Text(anySpace.ReplaceAllString(s, " ")) }

var anySpace = regexp.MustCompile(`[\s\p{Z}]`)

// WriteText writes the tables that have rows, and then the notes.
func WriteText(w io.Writer, tables []Table, notes ...string) error {
	var parts []string
	for _, t := range tables {
		if len(t.Rows) > 0 {
			parts = append(parts, t.text())
		}
	}
	if len(notes) > 0 {
		var lines strings.Builder
		for _, note := range notes {
			for line := range strings.Lines(text.WrapSoft(plain(note), 100)) {
				lines.WriteString(strings.TrimSpace(line) + "\n")
			}
		}
		parts = append(parts, strings.TrimSuffix(lines.String(), "\n"))
	}
	_, err := fmt.Fprintln(w, strings.Join(parts, "\n\n"))
	return err
}

func (t Table) text() string {
	row := func(cells []string) (row table.Row) {
		for _, cell := range cells {
			row = append(row, plain(cell))
		}
		return row
	}
	w := table.NewWriter()
	style := table.StyleLight
	style.Format.Header = text.FormatDefault
	style.Options = table.Options{SeparateHeader: true}
	w.SetStyle(style)
	var columns []table.ColumnConfig
	for i := t.Words; i < len(t.Header); i++ {
		columns = append(columns, table.ColumnConfig{Number: i + 1, Align: text.AlignRight, AlignHeader: text.AlignRight})
	}
	w.SetColumnConfigs(columns)
	w.SuppressTrailingSpaces()
	w.AppendHeader(row(t.Header))
	for _, r := range t.Rows {
		w.AppendRow(row(r.Cells))
	}
	if t.Title == "" {
		return w.Render()
	}
	return plain(t.Title) + "\n" + w.Render()
}

var markdownSyntax = regexp.MustCompile("[\\\\`*_\\[\\]<>|&~$#]|://")

func markdownText(s string) string { return markdownSyntax.ReplaceAllString(plain(s), `\$0`) }

func (t Table) markdown() string {
	var b strings.Builder
	line := func(cells []string) {
		for _, cell := range cells {
			b.WriteString("| " + markdownText(cell) + " ")
		}
		b.WriteString("|\n")
	}
	fmt.Fprintf(&b, "### %s\n\n", markdownText(t.Title))
	line(t.Header)
	b.WriteString(strings.Repeat("|---", t.Words) + strings.Repeat("|--:", len(t.Header)-t.Words) + "|\n")
	for _, row := range t.Rows {
		line(row.Cells)
	}
	return b.String()
}
