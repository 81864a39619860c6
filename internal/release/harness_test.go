package release_test

import (
	"bufio"
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
)

const (
	commit = "8b8c12bf4fb3f5c8a0f59971439e6a0f68a2404d"
	module = "github.com/asyncmsgr/asyncmsgr"
)

var wanted = flag.Bool("release", false, "build the release, and test against it")

// A version is a checkout, with a directory for its programs.
type version struct{ name, source, bin string }

var released, ours version

func TestMain(m *testing.M) {
	scratch, err := os.MkdirTemp("", "release")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(scratch)
	root, err := filepath.Abs("../..")
	if err != nil {
		panic(err)
	}
	released = version{"released", filepath.Join(scratch, "source"), filepath.Join(scratch, "released")}
	ours = version{"ours", root, filepath.Join(scratch, "ours")}
	m.Run()
}

// prepare checks the release out, and builds the programs of both versions.
var prepare = sync.OnceValue(func() error {
	archive, ctx := released.source+".tar", context.Background()
	for _, step := range []*exec.Cmd{
		command(ctx, ours.source, "git", "archive", "--prefix=source/", "-o", archive, commit),
		command(ctx, filepath.Dir(archive), "tar", "-xf", archive),
		command(ctx, released.source, "go", "build", "-o", released.bin+"/", "./cmd/..."),
		command(ctx, ours.source, "go", "build", "-o", ours.bin+"/", "./cmd/..."),
	} {
		if output, err := step.CombinedOutput(); err != nil {
			return fmt.Errorf("%v: %w: %s", step, err, output)
		}
	}
	return nil
})

func needRelease(t *testing.T) {
	t.Helper()
	if !*wanted {
		testenv.Missing(t, "release", "it builds the release: run make compat")
	}
	if command(t.Context(), ours.source, "git", "cat-file", "-e", commit).Run() != nil {
		testenv.Missing(t, "release", "this is not a clone with commit "+commit)
	}
	require.NoError(t, prepare())
}

func command(ctx context.Context, dir, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = dir
	return cmd
}

// run runs a program that must succeed, and returns its standard output.
func run(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	cmd := command(t.Context(), dir, program, args...)
	cmd.Stderr = t.Output()
	output, err := cmd.Output()
	require.NoError(t, err, "%v: %s", cmd, output)
	return string(output)
}

// run runs a command line of one of the version's programs, split at spaces.
func (v version) run(t *testing.T, format string, args ...any) string {
	t.Helper()
	words := strings.Fields(fmt.Sprintf(format, args...))
	return run(t, "", filepath.Join(v.bin, words[0]), words[1:]...)
}

// serve starts an msgrbench server with two listeners, which must end in good order.
func (v version) serve(t *testing.T, flags string) (addrs [2]string) {
	args := strings.Fields("serve --listen 127.0.0.1:0 --listen 127.0.0.1:0 " + flags)
	cmd := command(t.Context(), "", filepath.Join(v.bin, "msgrbench"), args...)
	cmd.Stderr, cmd.WaitDelay = t.Output(), testenv.Patience
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Wait() // It reports the end of the test's context.
		assert.Zero(t, cmd.ProcessState.ExitCode(), "the server's exit status")
	})
	lines := bufio.NewScanner(stdout)
	for i := range addrs {
		require.True(t, lines.Scan(), "the server has ended")
		addrs[i] = strings.TrimPrefix(lines.Text(), "listening on ")
	}
	require.NoError(t, lines.Err())
	return addrs
}
