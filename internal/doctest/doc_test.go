// Package doctest holds the manual to the code.
package doctest

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var repository = os.DirFS("../..")

// files returns the text of each file with the extension, by its path.
func files(t *testing.T, extension string) map[string]string {
	found := map[string]string{}
	require.NoError(t, fs.WalkDir(repository, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && (name == ".git" || name == "bin" || name == "build" || name == "dist"):
			return fs.SkipDir
		case path.Ext(name) == extension && !entry.IsDir():
			text, err := fs.ReadFile(repository, name)
			found[name] = string(text)
			return err
		}
		return nil
	}))
	return found
}

func squeezed(code string) string { return strings.Join(strings.Fields(code), " ") }

// The compiler checks every .go file, and so every sample.
func TestEachSampleIsAnExcerptOfRealCode(t *testing.T) {
	var code strings.Builder
	for _, text := range files(t, ".go") {
		code.WriteString(squeezed(text) + "\n")
	}
	samples := 0
	for name, text := range files(t, ".md") {
		for _, block := range regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(text, -1) {
			samples++
			if !strings.Contains(code.String(), squeezed(block[1])) {
				t.Errorf("%s has a sample that is in no .go file:\n%s", name, block[1])
			}
		}
	}
	assert.Positive(t, samples)
}

func TestEachLinkLeadsSomewhere(t *testing.T) {
	pages := files(t, ".md")
	for name, text := range pages {
		for _, link := range regexp.MustCompile(`\]\(([^):# ]*)(?:#([^)]*))?\)`).FindAllStringSubmatch(text, -1) {
			target := name
			if link[1] != "" {
				target = path.Join(path.Dir(name), link[1])
			}
			_, err := fs.Stat(repository, target)
			if assert.NoError(t, err, "a link in %s", name) && link[2] != "" {
				assert.Contains(t, anchors(pages[target]), link[2], "a link in %s to %s", name, target)
			}
		}
	}
}

func anchors(page string) (all []string) {
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)$`).FindAllStringSubmatch(page, -1) {
		words := regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading[1]), "")
		all = append(all, strings.ReplaceAll(words, " ", "-"))
	}
	return all
}
