package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
)

var buildDir string

// program is msgrbench as users build it: without the race detector, which would
// multiply its time and memory.
var program = sync.OnceValues(func() (string, error) {
	path := filepath.Join(buildDir, "msgrbench")
	if output, err := exec.Command("go", "build", "-o", path, ".").CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w: %s", err, output)
	}
	return path, nil
})

func TestMain(m *testing.M) {
	var err error
	if buildDir, err = os.MkdirTemp("", "msgrbench"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(buildDir)
	m.Run()
}

// A transcript collects what a process writes.
type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (s *transcript) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(p)
}

func (s *transcript) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}

// A process is an msgrbench that ends with its test.
type process struct {
	t              *testing.T
	cmd            *exec.Cmd
	stdout, stderr transcript
	exited         chan struct{}
}

// start runs a command line, whose words are split at spaces.
func start(t *testing.T, format string, args ...any) *process {
	t.Helper()
	path, err := program()
	require.NoError(t, err)
	p := &process{t: t, exited: make(chan struct{})}
	p.cmd = exec.CommandContext(t.Context(), path, strings.Fields(fmt.Sprintf(format, args...))...)
	p.cmd.Stdout, p.cmd.Stderr = &p.stdout, &p.stderr
	require.NoError(t, p.cmd.Start())
	go func() {
		defer close(p.exited)
		_ = p.cmd.Wait()
	}()
	t.Cleanup(func() {
		if <-p.exited; t.Failed() {
			t.Logf("%s:\n%s%s", p.cmd.Args[1:], &p.stdout, &p.stderr)
		}
	})
	return p
}

// serve starts a server, and returns the address of each listener.
func serve(t *testing.T, flags string) (*process, []string) {
	t.Helper()
	if !strings.Contains(flags, "--listen") {
		flags += " --listen 127.0.0.1:0"
	}
	p := start(t, "serve %s", flags)
	p.until(func() bool { return strings.Count(p.stdout.String(), "\n") == strings.Count(flags, "--listen") })
	return p, strings.Fields(strings.ReplaceAll(p.stdout.String(), "listening on ", ""))
}

// until waits for something that the process should do while it runs.
func (p *process) until(done func() bool) {
	p.t.Helper()
	for deadline := time.After(testenv.Patience); !done(); {
		select {
		case <-time.After(5 * time.Millisecond):
		case <-p.exited:
			require.True(p.t, done(), "the process exited")
		case <-deadline:
			require.FailNow(p.t, "the process never did what was expected")
		}
	}
}

// says waits for some text on stderr.
func (p *process) says(text string) {
	p.t.Helper()
	p.until(func() bool { return strings.Contains(p.stderr.String(), text) })
}

func (p *process) signal(signal syscall.Signal) {
	p.t.Helper()
	require.NoError(p.t, p.cmd.Process.Signal(signal))
}

// exits waits for the given exit status.
func (p *process) exits(status int) *process {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(3 * testenv.Patience):
		require.FailNow(p.t, "the process did not exit")
	}
	require.Equal(p.t, status, p.cmd.ProcessState.ExitCode())
	return p
}

// stop ends a server, which fails if it has leaked a chunk.
func (p *process) stop() {
	p.t.Helper()
	p.signal(syscall.SIGTERM)
	p.exits(0)
}

// results reads stdout, which must hold lines of JSON and nothing else.
func (p *process) results() []bench.Result {
	p.t.Helper()
	var all []bench.Result
	for line := range strings.Lines(p.stdout.String()) {
		var result bench.Result
		require.NoError(p.t, json.Unmarshal([]byte(line), &result))
		all = append(all, result)
	}
	require.NotEmpty(p.t, all)
	return all
}

// clean waits for a verified run that finds no fault.
func (p *process) clean() bench.Result {
	p.t.Helper()
	result := p.exits(0).results()[0]
	assert.Equal(p.t, &bench.Faults{}, result.Faults)
	assert.Positive(p.t, result.Messages)
	return result
}

// eachStack runs a test on TCP and on shared memory, with the flags for each.
func eachStack(t *testing.T, test func(t *testing.T, stack string)) {
	t.Parallel()
	for name, flags := range map[string]string{"tcp": "--stack tcp", "shm": "--stack rdma --provider shm"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, flags)
		})
	}
}

// resident returns the bytes of memory that the process has now.
func (p *process) resident() int {
	statm, _ := os.ReadFile(fmt.Sprintf("/proc/%d/statm", p.cmd.Process.Pid))
	var mapped, pages int
	_, _ = fmt.Sscan(string(statm), &mapped, &pages)
	return pages * os.Getpagesize()
}
