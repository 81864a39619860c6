package testenv

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const childMarker = "ASYNCMSGR_TEST_CHILD"

// InChild reports whether [ChildCommand] started this process.
func InChild() bool { return os.Getenv(childMarker) != "" }

// IsEmulated reports whether this test was built for another processor.
func IsEmulated() bool { return len(Emulated()) > 0 }

// Emulated returns a command line for a program that was built as this test was.
// If that is for another processor, ASYNCMSGR_EMULATOR names what runs it.
func Emulated(command ...string) []string {
	return slices.Concat(strings.Fields(os.Getenv("ASYNCMSGR_EMULATOR")), command)
}

// ChildCommand returns a command line that runs a top-level test again, with
// [InChild] true.
func ChildCommand(t *testing.T, env ...string) []string {
	return slices.Concat([]string{"env", childMarker + "=1"}, env, Emulated(os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$"))
}

// RunInChild runs a top-level test again in a new process, with env added to its
// environment.
func RunInChild(t *testing.T, env ...string) (output string, err error) {
	command := ChildCommand(t, env...)
	printed, err := exec.CommandContext(t.Context(), command[0], command[1:]...).CombinedOutput()
	return string(printed), err
}

// PassInChild is [RunInChild] for a test that must pass there.
func PassInChild(t *testing.T, env ...string) {
	t.Helper()
	output, err := RunInChild(t, env...)
	require.NoError(t, err, "%s", output)
	require.Contains(t, output, "--- PASS: "+t.Name())
}
