package interop

import (
	"bytes"
	"context"
	"encoding/json"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
)

// patience is for a daemon's start or a command, on a busy or emulated machine.
const patience = 3 * testenv.Patience

// needCeph ends the test unless the suite was asked for: it takes too long to be
// part of every run.
func needCeph(t *testing.T) {
	t.Helper()
	if !slices.Contains(strings.Split(os.Getenv("ASYNCMSGR_REQUIRE"), ","), "ceph") {
		testenv.Missing(t, "ceph", "this test starts Ceph's daemons; scripts/ceph-suite runs it")
	}
	needPrograms(t, "ceph", "ceph-mon", "ceph-osd", "ceph-mds", "rados")
	t.Parallel()
}

func needPrograms(t *testing.T, names ...string) {
	t.Helper()
	for _, name := range names {
		if _, err := exec.LookPath(name); err != nil {
			testenv.Missing(t, "ceph", name+" is not installed")
		}
	}
}

// eventually waits for a condition, which it checks on the test's own goroutine.
func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(20 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "waited %v for %s", patience, what)
	}
}

// cephVersion returns the numbers in a version such as "18.2.7".
func cephVersion(text string) (v []int) {
	for part := range strings.SplitSeq(regexp.MustCompile(`\d+\.\d+\.\d+`).FindString(text), ".") {
		n, _ := strconv.Atoi(part)
		v = append(v, n)
	}
	return v
}

func hasVersion(t *testing.T, least string) bool {
	return slices.Compare(cephVersion(string(run(t, "ceph-mon", "--version"))), cephVersion(least)) >= 0
}

func needVersion(t *testing.T, least, what string) {
	t.Helper()
	if !hasVersion(t, least) {
		t.Skipf("skipped: %s came in Ceph %s", what, least)
	}
}

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

// run returns the standard output of a command that must succeed.
func run(t *testing.T, name string, args ...string) []byte {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(patient(t), name, args...)
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	require.NoError(t, err, "%s %q: %s", name, args, &stderr)
	return output
}

// A cluster is one monitor, and perhaps an OSD and an MDS, that last as long as a test.
type cluster struct {
	t           *testing.T
	dir         string
	auth        string
	options     []string
	monitor     string // host:port
	killMonitor func()
}

// newCluster picks a cluster's directory and address, and starts nothing.
func newCluster(t *testing.T, host, auth string, options ...string) *cluster {
	dir, err := os.MkdirTemp("", "ceph") //nolint:usetesting // The test's own directory is too long for a Unix socket.
	require.NoError(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			showLogs(t, dir)
		}
		_ = os.RemoveAll(dir)
	})
	free, err := net.Listen("tcp", net.JoinHostPort(host, "0"))
	require.NoError(t, err)
	require.NoError(t, free.Close())
	return &cluster{t: t, dir: dir, auth: auth, options: options, monitor: free.Addr().String()}
}

// showLogs prints the end of each daemon's log.
func showLogs(t *testing.T, dir string) {
	const most = 4 << 10
	logs, _ := filepath.Glob(filepath.Join(dir, "*.*.log")) // The pattern is well formed.
	for _, log := range logs {
		text, _ := os.ReadFile(log)
		t.Logf("%s ends:\n%s", filepath.Base(log), text[max(0, len(text)-most):])
	}
}

func startCluster(t *testing.T, auth string, options ...string) *cluster {
	c := newCluster(t, "127.0.0.1", auth, options...)
	c.startMonitor()
	return c
}

// in returns the same cluster, for a subtest. What that starts ends with it.
func (c *cluster) in(t *testing.T) *cluster {
	shared := *c
	shared.t = t
	return &shared
}

func (c *cluster) path(name string) string { return filepath.Join(c.dir, name) }

// startMonitor returns when the monitor answers.
func (c *cluster) startMonitor() {
	const lastMap = "[DBG] : mgrmap e"
	before := c.logged("mon.a.log", lastMap)
	c.killMonitor = c.start(func() bool { return c.logged("mon.a.log", lastMap) > before },
		"ceph-mon", append([]string{c.dir, c.monitor, c.auth}, c.options...)...)
	// For a moment more it hangs up on whoever authenticates. Ceph's own client retries.
	require.Equal(c.t, c.fsid()+"\n", string(c.tool("ceph", "--ms-inject-socket-failures=0", "--mon-client-hunt-interval=1", "fsid")))
}

// logged counts a phrase in a daemon's log.
func (c *cluster) logged(log, phrase string) int {
	text, _ := os.ReadFile(c.path(log)) // It may not exist yet.
	return bytes.Count(text, []byte(phrase))
}

func (c *cluster) startOSD() {
	c.start(func() bool { return c.logged("cluster.log", " boot") > 0 }, "ceph-osd", c.dir)
}

func (c *cluster) start(ready func() bool, script string, args ...string) (kill func()) {
	c.t.Helper()
	output, err := os.Create(c.path(script + ".out"))
	require.NoError(c.t, err)
	defer output.Close()
	cmd := exec.Command("../scripts/"+script, args...)
	cmd.Stdout, cmd.Stderr = output, output
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	require.NoError(c.t, cmd.Start())
	exited := make(chan struct{})
	go func() { _ = cmd.Wait(); close(exited) }()
	kill = sync.OnceFunc(func() { _ = cmd.Process.Kill(); <-exited })
	c.t.Cleanup(kill)

	for deadline := time.After(patience); !ready(); {
		select {
		case <-time.After(50 * time.Millisecond):
			continue
		case <-exited:
		case <-deadline:
		}
		said, _ := os.ReadFile(output.Name())
		require.FailNow(c.t, script+" did not become ready", "%s", said)
	}
	return kill
}

// tool runs one of Ceph's commands on the cluster.
func (c *cluster) tool(name string, args ...string) []byte {
	c.t.Helper()
	return run(c.t, name, append([]string{"--conf", c.path("ceph.conf")}, args...)...)
}

func decode[T any](t *testing.T, text []byte) (v T) {
	t.Helper()
	require.NoError(t, json.Unmarshal(text, &v), "%s", text)
	return v
}
