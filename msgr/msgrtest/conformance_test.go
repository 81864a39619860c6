package msgrtest_test

import (
	"testing"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/msgrtest"
	"github.com/asyncmsgr/asyncmsgr/msgr/stacktest"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

func TestMemoryConforms(t *testing.T) {
	unanswered := func(*testing.T) string { return msgrtest.Unanswered }
	stacktest.Suite{Client: msgrtest.NewMemory(), InProcess: true, Unanswered: unanswered}.Run(t)
}

// Delays and stalls change when bytes arrive, and must change nothing else.
func TestFaultyConforms(t *testing.T) {
	plan := msgrtest.Plan{Delay: 100 * time.Microsecond, StallEvery: 200_000, StallFor: time.Millisecond}
	stacktest.Suite{Client: msgrtest.NewFaulty(tcp.Stack{}, plan), Small: true}.Run(t)
}
