package testenv_test

import (
	"testing"
	"time"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
)

// Go opens its poller at the first timer, so this needs a process that has had none.
func TestGosPollerIsNoLeak(t *testing.T) {
	if testenv.InChild() {
		testenv.NoLeaks(t)
		time.Sleep(time.Millisecond)
		return
	}
	testenv.PassInChild(t)
}
