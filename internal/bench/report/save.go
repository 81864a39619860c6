package report

import (
	"bytes"
	_ "embed" // For the page.
	"encoding/base64"
	"errors"
	"fmt"
	"html/template"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/asyncmsgr/asyncmsgr/internal/bench/results"
)

// The files of a report, beside the results and an SVG for each plot.
const (
	PageName     = "report.html"
	MarkdownName = "report.md"
)

//go:embed page.html
var pageSource string

// A page is all that a report shows.
type page struct {
	Facts   []fact
	Notes   []string
	Figures []figure
	Tables  []Table
}

type fact struct{ Name, Value string }

type figure struct {
	Name, Title, Caption string
	SVG                  []byte
}

// Source returns the figure as an image's address, in which no script can run.
func (f figure) Source() template.URL {
	return template.URL("data:image/svg+xml;base64," + base64.StdEncoding.EncodeToString(f.SVG))
}

// Prepare makes dir if need be, and checks that it can be written to.
func Prepare(dir string) error {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	probe, err := os.CreateTemp(dir, ".probe")
	if err != nil {
		return &os.PathError{Op: "write to", Path: dir, Err: errors.Unwrap(err)}
	}
	return errors.Join(probe.Close(), os.Remove(probe.Name()))
}

// Save writes a set and its report to dir. The results go first, so that nothing
// that goes wrong with a plot can lose them.
func Save(dir string, set results.Set) error {
	if err := Prepare(dir); err != nil {
		return err
	}
	saved, err := set.Encode()
	if err != nil {
		return err
	}
	if err := replaceFile(filepath.Join(dir, results.FileName), saved); err != nil {
		return err
	}

	p, err := newPage(set)
	if err != nil {
		return err
	}
	var html bytes.Buffer
	if err := template.Must(template.New("page").Parse(pageSource)).Execute(&html, p); err != nil {
		return err
	}
	files := map[string][]byte{PageName: html.Bytes(), MarkdownName: []byte(p.markdown())}
	for _, f := range p.Figures {
		files[f.Name+".svg"] = f.SVG
	}
	for name, content := range files {
		if err := replaceFile(filepath.Join(dir, name), content); err != nil {
			return err
		}
	}
	return nil
}

// The lines of a Markdown document between which [Embed] puts a report.
const (
	beginMark = "<!-- msgrbench: begin -->\n"
	endMark   = "<!-- msgrbench: end -->"
)

// Embed puts the report of a set, which is saved in dir, into a Markdown document.
// It takes a summary, and links to the rest.
func Embed(document, dir string, set results.Set) error {
	text, err := os.ReadFile(document)
	if err != nil {
		return err
	}
	before, rest, _ := strings.Cut(strings.ReplaceAll(string(text), "\r\n", "\n"), beginMark)
	_, after, found := strings.Cut(rest, endMark)
	if !found {
		return fmt.Errorf("%s needs the lines %s and %s", document, strings.TrimSpace(beginMark), endMark)
	}
	from, fromErr := filepath.Abs(filepath.Dir(document))
	to, toErr := filepath.Abs(dir)
	relative, relErr := filepath.Rel(from, to)
	if err := errors.Join(fromErr, toErr, relErr); err != nil {
		return err
	}
	tables := slices.DeleteFunc(summary(set, published), func(t Table) bool { return t.Title == drawnTitle })
	link := "\n[The whole report](" + strings.ReplaceAll(relative, " ", "%20") + "/" + MarkdownName + ") has the plots, and every cell, system and figure.\n"
	return replaceFile(document, []byte(before+beginMark+Markdown(set, tables)+link+endMark+after))
}

// replaceFile leaves either the old content or the new.
func replaceFile(path string, content []byte) error {
	if err := os.WriteFile(path+".new", content, 0o666); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

// Markdown returns some of a set's tables, after its description and its notes.
func Markdown(set results.Set, tables []Table) string { return pageOfTables(set, tables).markdown() }

func pageOfTables(set results.Set, tables []Table) page {
	p := page{Notes: Notes(set), Tables: tables}
	note := func(name, value string) {
		if value != "" {
			p.Facts = append(p.Facts, fact{name, plain(value)})
		}
	}
	note("Machine", set.Machine.String())
	if set.Server != nil {
		note("Server", set.Server.String())
	}
	note("Command", set.Command)
	note("Revision", set.Machine.Revision)
	if !set.Time.IsZero() {
		note("Date", set.Time.Format(time.DateOnly))
	}
	return p
}

func newPage(set results.Set) (page, error) {
	p := pageOfTables(set, Tables(set))
	for _, c := range charts(set) {
		svg, err := c.svg()
		if err != nil {
			return page{}, fmt.Errorf("plot %q: %w", c.title, err)
		}
		p.Figures = append(p.Figures, figure{c.name, c.title, c.caption, svg})
	}
	return p, nil
}

// markdown gives the report with headings of the third level, to go in a section
// of a document.
func (p page) markdown() string {
	var b strings.Builder
	for _, f := range p.Facts {
		fmt.Fprintf(&b, "- **%s:** %s\n", f.Name, markdownText(f.Value))
	}
	for _, note := range p.Notes {
		fmt.Fprintf(&b, "\n%s\n", markdownText(note))
	}
	if len(p.Figures) > 0 {
		b.WriteString("\n### Plots\n")
	}
	for _, f := range p.Figures {
		fmt.Fprintf(&b, "\n![%s](%s.svg)\n\n%s\n", f.Title, f.Name, f.Caption)
	}
	for _, t := range p.Tables {
		b.WriteString("\n" + t.markdown())
	}
	return b.String()
}
