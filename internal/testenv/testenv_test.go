package testenv_test

import (
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
)

// Go opens its poller at the first timer, so this needs a process that has had none.
func TestGosPollerIsNoLeak(t *testing.T) {
	const marker = "ASYNCMSGR_FRESH_PROCESS"
	if os.Getenv(marker) != "" {
		testenv.NoLeaks(t)
		time.Sleep(time.Millisecond)
		return
	}
	child := exec.Command(os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), marker+"=1")
	output, err := child.CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.Contains(t, string(output), "--- PASS: "+t.Name())
}
