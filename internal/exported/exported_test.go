package exported_test

import (
	"flag"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/exported"
)

const listFile = "testdata/api.txt"

var update = flag.Bool("update", false, "write today's API to "+listFile)

// The list makes each change to the API show in a commit.
func TestTheAPIChangesOnlyOnPurpose(t *testing.T) {
	current := exported.API(t)
	if *update {
		require.NoError(t, os.WriteFile(listFile, []byte(strings.Join(current, "\n")+"\n"), 0o644))
	}
	text, err := os.ReadFile(listFile)
	require.NoError(t, err)
	listed := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
	assert.Empty(t, exported.Without(listed, current), "these have gone: if the manual showed them, put the step in CHANGELOG.md, and then use -update")
	assert.Empty(t, exported.Without(current, listed), "these are new: unexport them, or use -update")
}
