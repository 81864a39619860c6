package multipath_test

import (
	"testing"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/multipath"
	"github.com/asyncmsgr/asyncmsgr/msgr/stacktest"
)

func TestConformance(t *testing.T) {
	stacktest.Run(t, multipath.Stack{MaxOutage: 2 * time.Second})
}
