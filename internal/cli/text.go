package cli

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode/utf8"

	"golang.org/x/term"
)

// Text escapes whatever in s is not printable, so that a peer's words cannot
// steer a terminal or break a row.
func Text(s string) string {
	var safe strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		part := s[:size]
		if !strconv.IsPrint(r) || r == utf8.RuneError {
			part = strings.Trim(strconv.Quote(part), `"`)
		}
		safe.WriteString(part)
		s = s[size:]
	}
	return safe.String()
}

// Lines is [Text] that keeps line breaks and tabs.
func Lines(s string) string {
	lines := strings.Split(s, "\n")
	for i, line := range lines {
		cells := strings.Split(line, "\t")
		for j, cell := range cells {
			cells[j] = Text(cell)
		}
		lines[i] = strings.Join(cells, "\t")
	}
	return strings.Join(lines, "\n")
}

// A Table prints rows in aligned columns.
type Table struct{ columns *tabwriter.Writer }

// NewTable starts a table with a row of headings, if there are any.
func NewTable(w io.Writer, headings ...string) *Table {
	t := &Table{tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)}
	if len(headings) > 0 {
		fmt.Fprintln(t.columns, strings.Join(headings, "\t"))
	}
	return t
}

// Row adds a row. Each cell is printed as by fmt.Sprint and passed through
// [Text]; an empty one becomes a dash.
func (t *Table) Row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		if texts[i] = Text(fmt.Sprint(cell)); texts[i] == "" {
			texts[i] = "-"
		}
	}
	fmt.Fprintln(t.columns, strings.Join(texts, "\t"))
}

// Flush prints the table.
func (t *Table) Flush() error { return t.columns.Flush() }

// Terminal returns the size of w, if it is a terminal.
func Terminal(w io.Writer) (columns, rows int, ok bool) {
	file, ok := w.(*os.File)
	if !ok {
		return 0, 0, false
	}
	columns, rows, err := term.GetSize(int(file.Fd()))
	return columns, rows, err == nil
}
