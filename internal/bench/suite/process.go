package suite

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

const (
	// startLimit and stopLimit are long because the machine may be emulated.
	startLimit = time.Minute
	stopLimit  = 20 * time.Second

	maxOutput = 1 << 20
)

// An output keeps the start of what a process writes.
type output struct {
	mu   sync.Mutex
	text []byte
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.text = append(o.text, p[:min(len(p), maxOutput-len(o.text))]...)
	return len(p), nil
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return string(o.text)
}

// A launch says how to start a process.
type launch struct {
	program string
	args    []string
	env     []string // Added to our own.
	// core, unless zero, pins the process to the first, or second, processor that
	// we may use. If there is no such processor, it is not pinned.
	core int
}

// A process is a child that cannot outlive us.
type process struct {
	cmd            *exec.Cmd
	stdout, stderr output
	terminate      context.CancelFunc
	exited         chan struct{}
}

// start starts the process. If ctx ends, so does it.
func (l launch) start(ctx context.Context) (*process, error) {
	p := &process{exited: make(chan struct{})}
	ctx, p.terminate = context.WithCancel(ctx)
	p.cmd = exec.CommandContext(ctx, l.program, l.args...)
	p.cmd.Env = append(os.Environ(), l.env...)
	p.cmd.Stdout, p.cmd.Stderr = &p.stdout, &p.stderr
	p.cmd.SysProcAttr = diesWithItsThread()
	p.cmd.Cancel = func() error { return p.cmd.Process.Signal(syscall.SIGTERM) }
	p.cmd.WaitDelay = stopLimit

	started := make(chan error)
	go func() {
		// A child inherits the affinity of the thread that starts it, and is
		// killed when that thread ends. So the thread is this child's alone,
		// and is never unlocked.
		runtime.LockOSThread()
		defer close(p.exited)
		defer p.terminate()
		var err error
		if l.core != 0 {
			err = pinThread(l.core)
		}
		if err == nil {
			err = p.cmd.Start()
		}
		if started <- err; err == nil {
			_ = p.cmd.Wait() // The exit status says all that matters.
		}
	}()
	return p, <-started
}

// wait waits for the process to exit. If it fails, the error has its last words.
func (p *process) wait() error {
	<-p.exited
	if p.cmd.ProcessState.Success() {
		return nil
	}
	lines := slices.Collect(strings.Lines(strings.TrimSpace(p.stderr.String())))
	if lines == nil {
		lines = slices.Collect(strings.Lines(strings.TrimSpace(p.stdout.String())))
	}
	if i := slices.IndexFunc(lines, func(line string) bool { return strings.HasPrefix(line, "panic:") }); i >= 0 {
		return errors.New(strings.Join(lines[i:min(i+12, len(lines))], ""))
	}
	if lines == nil {
		return fmt.Errorf("%s", p.cmd.ProcessState)
	}
	return errors.New(strings.Join(lines[max(0, len(lines)-2):], ""))
}

func (p *process) stop() error {
	p.terminate()
	return p.wait()
}

// until polls for a server to be ready, and stops one that never is.
func (p *process) until(ready func() bool) error {
	deadline := time.After(startLimit)
	for !ready() {
		select {
		case <-time.After(time.Millisecond):
		case <-p.exited:
			return fmt.Errorf("the server did not start: %w", cmp.Or(p.wait(), errors.New("it exited")))
		case <-deadline:
			return errors.Join(fmt.Errorf("the server was not ready in %v", startLimit), p.stop())
		}
	}
	return nil
}

// resident returns the bytes of memory that the process has, or zero if it has gone.
func (p *process) resident() float64 {
	statm, _ := os.ReadFile(fmt.Sprintf("/proc/%d/statm", p.cmd.Process.Pid))
	var mapped, pages float64
	_, _ = fmt.Fscan(bytes.NewReader(statm), &mapped, &pages)
	return pages * float64(os.Getpagesize())
}
