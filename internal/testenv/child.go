package testenv

import (
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

const childMarker = "ASYNCMSGR_TEST_CHILD"

// InChild reports whether [RunInChild] started this process.
func InChild() bool { return os.Getenv(childMarker) != "" }

// RunInChild runs a top-level test again in a new process, with env added to its
// environment.
func RunInChild(t *testing.T, env ...string) (output string, err error) {
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	child.Env = slices.Concat(os.Environ(), env, []string{childMarker + "=1"})
	printed, err := child.CombinedOutput()
	return string(printed), err
}

// PassInChild is [RunInChild] for a test that must pass there.
func PassInChild(t *testing.T, env ...string) {
	t.Helper()
	output, err := RunInChild(t, env...)
	require.NoError(t, err, "%s", output)
	require.Contains(t, output, "--- PASS: "+t.Name())
}
