package fleet_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
)

const roleVariable = "ASYNCMSGR_TEST_ROLE"

func TestMain(m *testing.M) {
	names.install()
	m.Run()
}

// A process is this test, run again to play a role. It talks in lines.
type process struct {
	*exec.Cmd
	t   *testing.T
	in  io.Writer
	out *bufio.Scanner
}

// role returns what this process was started to play, if anything.
func role() string { return os.Getenv(roleVariable) }

// spawn runs the top-level test again in a role, with the given clone flags.
func spawn(t *testing.T, role string, flags uintptr) *process {
	test, _, _ := strings.Cut(t.Name(), "/")
	p := &process{Cmd: exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+test+"$"), t: t}
	p.Env, p.Stderr = append(os.Environ(), roleVariable+"="+role), t.Output()
	p.SysProcAttr = &syscall.SysProcAttr{Cloneflags: flags}
	in, err := p.StdinPipe()
	require.NoError(t, err)
	out, err := p.StdoutPipe()
	require.NoError(t, err)
	p.in, p.out = in, bufio.NewScanner(out)
	require.NoError(t, p.Start())
	t.Cleanup(func() { _ = p.Wait() }) // The test's context has killed it.
	return p
}

func (p *process) tell(line string) {
	_, err := fmt.Fprintln(p.in, line)
	require.NoError(p.t, err)
}

// hear returns the next thing that the process says.
func (p *process) hear() string {
	p.t.Helper()
	var other []string
	for p.out.Scan() {
		if said, ok := strings.CutPrefix(p.out.Text(), "> "); ok {
			return said
		}
		other = append(other, p.out.Text())
	}
	require.FailNow(p.t, "the process has ended", strings.Join(other, "\n"))
	return ""
}

// say and listen are the role's side of hear and tell.
func say(what any) { fmt.Println(">", what) }

func listen(t *testing.T) (line string) {
	_, err := fmt.Scanln(&line)
	require.NoError(t, err)
	return line
}

// inNamespace reports whether the test has a network of its own, with only a
// loopback. If not, it runs the test again with one.
func inNamespace(t *testing.T) bool {
	if role() != "" {
		ip(t, "link set lo up")
		return true
	}
	t.Parallel()
	probe := exec.CommandContext(t.Context(), "ip", "link", "add", "name", "v0", "type", "veth", "peer", "name", "v1")
	probe.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	if err := probe.Run(); err != nil {
		testenv.Missing(t, "netns", fmt.Sprint("network namespaces need root and iproute2: ", err))
	}
	p := spawn(t, "host", syscall.CLONE_NEWNET)
	var output strings.Builder
	for p.out.Scan() {
		fmt.Fprintln(&output, p.out.Text())
	}
	require.NoError(t, errors.Join(p.out.Err(), p.Wait()), output.String())
	return false
}

func ip(t *testing.T, commands ...string) {
	t.Helper()
	for _, command := range commands {
		output, err := exec.CommandContext(t.Context(), "ip", strings.Fields(command)...).CombinedOutput()
		require.NoError(t, err, "ip %s: %s", command, output)
	}
}
