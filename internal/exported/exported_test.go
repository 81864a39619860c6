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

var update = flag.Bool("update", false, "add what is new to "+listFile)

func TestTheAPIOnlyGrowsAndOnlyOnPurpose(t *testing.T) {
	text, err := os.ReadFile(listFile)
	require.NoError(t, err)
	promised := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
	current := exported.API(t)
	require.Empty(t, exported.Without(promised, current), "these have been promised, and must stay as they are")
	if *update {
		require.NoError(t, os.WriteFile(listFile, []byte(strings.Join(current, "\n")+"\n"), 0o644))
		return
	}
	assert.Empty(t, exported.Without(current, promised), "these are new: unexport them, or promise them for good with -update")
}
