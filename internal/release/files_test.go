package release_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/exported"
	"github.com/asyncmsgr/asyncmsgr/msgr/cephx"
)

// resave has the version open a saved run and save it again, and returns each value
// in that file after its path.
func (v version) resave(t *testing.T, saved string) map[string]any {
	out := t.TempDir()
	v.run(t, "msgrbench report %s --out %s", saved, out)
	text, err := os.ReadFile(filepath.Join(out, "results.json"))
	require.NoError(t, err)
	var document any
	require.NoError(t, json.Unmarshal(text, &document))
	values := map[string]any{}
	flatten("", document, values)
	return values
}

func flatten(path string, value any, into map[string]any) {
	switch value := value.(type) {
	case map[string]any:
		for key, inner := range value {
			flatten(path+"/"+key, inner, into)
		}
	case []any:
		for i, inner := range value {
			flatten(fmt.Sprint(path, "/", i), inner, into)
		}
	default:
		into[path] = value
	}
}

func TestItsSavedResultsOpenWhole(t *testing.T) {
	needRelease(t)
	lines := filepath.Join(t.TempDir(), "run.json")
	fresh := released.run(t, "msgrbench run --json --count 100 --warmup 0 --connect %s", released.serve(t, "")[0])
	require.NoError(t, os.WriteFile(lines, []byte(fresh), 0o644))

	for _, saved := range []string{lines, filepath.Join(released.source, "docs/performance")} {
		its, our := released.resave(t, saved), ours.resave(t, saved)
		require.Contains(t, its, "/results/0/system")
		delete(its, "/format") // Ours may save in a later one.
		for path, value := range its {
			require.Equal(t, value, our[path], "%s of %s", path, saved)
		}
	}
}

var keyringLine = regexp.MustCompile(`(?m)^(\[.*\]|\t.+)$`)

func TestItsKeyringsOpenWhole(t *testing.T) {
	needRelease(t)
	cephs, err := os.ReadFile(filepath.Join(released.source, "msgr/cephx/testdata/ceph.keyring"))
	require.NoError(t, err)
	for _, text := range []string{string(cephs), released.run(t, "msgrctl keygen osd.0 client.admin --cap mon=allow")} {
		keys, err := cephx.ParseKeyring([]byte(text))
		require.NoError(t, err)
		require.Len(t, keys, 2)
		again, err := keys.Encode()
		require.NoError(t, err)
		// A value may be quoted in more ways than one.
		unquoted := strings.NewReplacer(`\`, "", `"`, "")
		lines := func(text string) []string { return keyringLine.FindAllString(unquoted.Replace(text), -1) }
		assert.Empty(t, exported.Without(lines(text), lines(string(again))))
	}
}
