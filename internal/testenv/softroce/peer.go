package softroce

import (
	"bufio"
	"fmt"
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
)

// PeerAddr reaches the second guest whatever a test does to the cables.
const PeerAddr = "203.0.113.2"

// supervise is a line for the second guest's shell. It runs a command, ends that
// when the shell's input ends, and prints exitMark and its status.
const (
	supervise = `exec 2>&1; %s </dev/null & pid=$!; { read -r; kill $pid; } <&0 >/dev/null 2>&1 & wait $pid; echo "%s$?"; kill $!; exit` + "\n"
	exitMark  = "softroce: exit status "
)

// A Process runs in the second guest.
type Process struct {
	tb     testing.TB
	shell  *net.TCPConn
	lines  *bufio.Reader
	output strings.Builder
	exited bool
	status int
}

// StartOnPeer starts a command in the second guest, and stops it when the test ends.
func StartOnPeer(tb testing.TB, command ...string) *Process {
	tb.Helper()
	var shell net.Conn
	require.EventuallyWithT(tb, func(c *assert.CollectT) { // It may still be booting.
		var err error
		shell, err = net.Dial("tcp", net.JoinHostPort(PeerAddr, "23"))
		assert.NoError(c, err)
	}, 2*testenv.Patience, 100*time.Millisecond)
	p := &Process{tb: tb, shell: shell.(*net.TCPConn), lines: bufio.NewReader(shell)}
	tb.Cleanup(func() {
		defer shell.Close()
		if output, _ := p.Stop(); tb.Failed() && output != "" {
			tb.Logf("in the second guest, %s printed:\n%s", command[0], output)
		}
	})

	words := make([]string, len(command))
	for i, word := range command {
		words[i] = quote(word)
	}
	_, err := fmt.Fprintf(shell, supervise, strings.Join(words, " "), exitMark)
	require.NoError(tb, err)
	return p
}

func quote(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }

// readLine returns the next line of either output stream.
func (p *Process) readLine() string {
	p.tb.Helper()
	require.NoError(p.tb, p.shell.SetReadDeadline(time.Now().Add(2*testenv.Patience)))
	line, err := p.lines.ReadString('\n')
	require.NoError(p.tb, err, "after %q", &p.output)
	line, status, exited := strings.Cut(line, exitMark)
	p.output.WriteString(line)
	if exited {
		p.exited = true
		p.status, err = strconv.Atoi(strings.TrimSpace(status))
		require.NoError(p.tb, err)
	}
	return line
}

// Await waits until the process prints a line that contains text.
func (p *Process) Await(text string) {
	p.tb.Helper()
	for !strings.Contains(p.readLine(), text) {
		require.False(p.tb, p.exited, "the process ended before it printed %q", text)
	}
}

// Wait waits for the process to end, and returns all that it printed.
func (p *Process) Wait() (output string, status int) {
	p.tb.Helper()
	for !p.exited {
		p.readLine()
	}
	return p.output.String(), p.status
}

// Stop sends the process SIGTERM, and then is [Process.Wait].
func (p *Process) Stop() (output string, status int) {
	p.tb.Helper()
	_ = p.shell.CloseWrite() // It fails if the process has ended already.
	return p.Wait()
}

// OnPeer runs a shell script in the second guest, which must succeed.
func OnPeer(tb testing.TB, script string) {
	tb.Helper()
	output, status := StartOnPeer(tb, "sh", "-ec", script).Wait()
	require.Zero(tb, status, "%s: %s", script, output)
}
