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

func TestWhatAnEarlierPartStartsLateIsNoLeak(t *testing.T) {
	testenv.NoLeaks(t)
	stop := make(chan struct{})
	t.Cleanup(func() { close(stop) })

	testenv.NoLeaks(t)
	go func() { <-stop }()
}
