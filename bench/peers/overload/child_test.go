package overload

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
)

const childVariable = "ASYNCMSGR_OVERLOAD_CHILD"

// A part is what a child process plays. Without Addr it is Count daemons, which have
// one of childServices. With it, it is Count clients that each start eight reads there.
// If it is Busy it also computes, for ever.
type part struct {
	System, Service, Addr string
	Count                 int
	Busy                  bool
}

var childServices = map[string]service{
	"quick":     {},
	"disk":      {work: taking(diskTime)},
	"slow-disk": {limit: 16, work: taking(10 * time.Millisecond)},
	"files":     {limit: 4096, stream: copyEndlessFile},
}

// BenchmarkChild is the program of a child process, which runs until its input ends.
func BenchmarkChild(b *testing.B) {
	text := os.Getenv(childVariable)
	if text == "" {
		b.Skip("skipped: other benchmarks start it")
	}
	var p part
	require.NoError(b, json.Unmarshal([]byte(text), &p))
	var addrs []string
	var conns []conn
	for range p.Count {
		if p.Addr == "" {
			addrs = append(addrs, serve(b, systems[p.System], childServices[p.Service]))
			continue
		}
		c := dial(b, systems[p.System], p.Addr)
		require.NoError(b, c.call(lasting(b, testenv.Patience), request{}))
		conns = append(conns, c)
	}
	for _, c := range conns {
		keepCalling(b, readsOfEachClient, c, request{replySize: heldSize})
		time.Sleep(2 * time.Millisecond) // So that the clients' reads arrive one client after another.
	}
	require.NoError(b, json.NewEncoder(os.NewFile(3, "parent")).Encode(addrs))
	if p.Busy {
		for { //nolint:revive,staticcheck // It spins until it is killed.
		}
	}
	_, _ = io.Copy(io.Discard, os.Stdin)
}

// A child is a process that can be frozen, or have its memory measured, by itself.
type child struct {
	b     *testing.B
	cmd   *exec.Cmd
	addrs []string
}

// spawn returns once the child is playing its part. It is killed when the benchmark ends.
func spawn(b *testing.B, p part, env ...string) child {
	text, err := json.Marshal(p)
	require.NoError(b, err)
	answers, childsEnd, err := os.Pipe()
	require.NoError(b, err)
	defer answers.Close()

	c := child{b: b, cmd: exec.Command(os.Args[0], "-test.run=^$", "-test.bench=^BenchmarkChild$", "-test.benchtime=1x")}
	var output strings.Builder
	c.cmd.Env = append(append(os.Environ(), env...), fmt.Sprintf("%s=%s", childVariable, text))
	c.cmd.ExtraFiles, c.cmd.Stdout, c.cmd.Stderr = []*os.File{childsEnd}, &output, &output
	c.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} // A frozen one would not see its input end.
	_, err = c.cmd.StdinPipe()
	require.NoError(b, err)
	require.NoError(b, c.cmd.Start())
	childsEnd.Close()
	b.Cleanup(func() {
		_ = c.cmd.Process.Kill()
		if _ = c.cmd.Wait(); b.Failed() {
			b.Logf("the child said:\n%s", &output)
		}
	})
	require.NoError(b, answers.SetReadDeadline(time.Now().Add(testenv.Patience)))
	require.NoError(b, json.NewDecoder(answers).Decode(&c.addrs))
	return c
}

func (c child) freeze() { require.NoError(c.b, c.cmd.Process.Signal(syscall.SIGSTOP)) }

var peakResident = regexp.MustCompile(`VmHWM:\s*(\d+) kB`)

// reportPeak reports the most memory that the child has had resident.
func (c child) reportPeak() {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", c.cmd.Process.Pid))
	require.NoError(c.b, err)
	field := peakResident.FindSubmatch(status)
	require.NotNil(c.b, field, "the child has died")
	kibibytes, _ := strconv.ParseFloat(string(field[1]), 64)
	c.b.ReportMetric(kibibytes/kib, "peak-RSS-MiB")
}
