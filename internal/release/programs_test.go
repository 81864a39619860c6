package release_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/exported"
)

func TestItsAPIIsASubsetOfOurs(t *testing.T) {
	needRelease(t)
	promised, wereComparable := exported.API(t, released.source)
	current, areComparable := exported.API(t, ours.source)
	require.Contains(t, promised, "msgr.Conn struct")
	// The one corrected value: without bit 38, a cluster with a multi-step CRUSH rule refuses us.
	assert.Equal(t, []string{"msgr.CephFeatures msgr.Features = 4540138314316775423"}, exported.Without(promised, current), "these have gone, or changed")
	assert.Empty(t, exported.Without(wereComparable, areComparable), "these can no longer be compared, or be a map's keys")
}

var (
	flagLine    = regexp.MustCompile(`(?m)^ +(?:-\w, )?(--[a-z-]+)`)
	commandList = regexp.MustCompile(`(?s)Available Commands:\n(.*?)\n\n`)
)

// flags returns each flag of a command and of those below it, after its command.
func (v version) flags(t *testing.T, command string) (all []string) {
	help := v.run(t, "%s --help", command)
	for _, match := range flagLine.FindAllStringSubmatch(help, -1) {
		all = append(all, command+" "+match[1])
	}
	if list := commandList.FindStringSubmatch(help); list != nil {
		for line := range strings.Lines(list[1]) {
			all = append(all, v.flags(t, command+" "+strings.Fields(line)[0])...)
		}
	}
	return all
}

func TestItsCommandsAndFlagsAreASubsetOfOurs(t *testing.T) {
	needRelease(t)
	promised := append(released.flags(t, "msgrbench"), released.flags(t, "msgrctl")...)
	require.Contains(t, promised, "msgrctl multipath add --socket")
	assert.Empty(t, exported.Without(promised, append(ours.flags(t, "msgrbench"), ours.flags(t, "msgrctl")...)))
}

var exampleFile = regexp.MustCompile(`/example_test.go$|^examples/(echo|cephstatus)/|^msgr/cephx/testdata/`)

func TestItsExamplesPassOnOurLibrary(t *testing.T) {
	needRelease(t)
	// The examples of its main module, alone in a module of their own.
	small := t.TempDir()
	for file := range strings.FieldsSeq(run(t, ours.source, "git", "ls-tree", "-r", "--name-only", "--full-tree", commit)) {
		if exampleFile.MatchString(file) {
			run(t, released.source, "cp", "--parents", file, small)
		}
	}
	run(t, ours.source, "cp", "go.mod", small)
	run(t, small, "go", "mod", "edit", "-module", "released", "-require", module+"@v0.0.0")

	for name, dir := range map[string]string{
		"small":     small,
		"blobstore": filepath.Join(released.source, "examples/blobstore"),
		"grpc":      filepath.Join(released.source, "examples/grpc"),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			sums := run(t, ours.source, "cat", "go.sum", "examples/blobstore/go.sum", "examples/grpc/go.sum")
			require.NoError(t, os.WriteFile(filepath.Join(dir, "go.sum"), []byte(sums), 0o644))
			run(t, dir, "go", "mod", "edit", "-replace", module+"="+ours.source)
			// Vet would look for what each example is named after in the empty package beside it.
			// gRPC takes long to compile, and `make test` has done so with the race detector.
			race := fmt.Sprint("-race=", name == "grpc")
			assert.Contains(t, run(t, dir, "go", "test", race, "-mod=mod", "-vet=off", "-count=1", "-v", "./..."), "--- PASS")
		})
	}
}
