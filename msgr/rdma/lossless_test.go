//go:build linux

package rdma_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv/softroce"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/msgrtest"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
)

var lossless = msgr.Config{
	Policy:     msgr.LosslessClient,
	ConnSend:   msgr.Throttle{Bytes: 1 << 20, Messages: 64},
	MinBackoff: time.Millisecond, MaxBackoff: 100 * time.Millisecond,
}

// mixedSizes go inline, in one chunk, in several, and by READ.
var mixedSizes = []int{64, 1, 500, 64, 3000, 64, 64, 200, 20_000, 64, 10_000}

// cutting wraps a stack so that it is cut about every so many bytes, at times
// within a READ.
func cutting(t *testing.T, stack rdma.Stack, every int) *msgrtest.Faulty {
	stack.ChunkSize, stack.BulkThreshold = 8<<10, 16<<10
	return msgrtest.NewFaulty(stack, msgrtest.Plan{Seed: testenv.Rand(t).Uint64(), CutEvery: every})
}

func (tr *traffic) surviveCuts(faulty *msgrtest.Faulty, cuts int) {
	tr.sendUntil(tr.connect(), func() bool { return int(faulty.Counts().Cuts) >= cuts })
	assert.Empty(tr.t, tr.resets)
	tr.t.Logf("%d messages through %d cuts", tr.sent, faulty.Counts().Cuts)
}

func TestLosslessThroughCuts(t *testing.T) {
	testenv.NoLeaks(t)
	faulty := cutting(t, rdma.Stack{Provider: rdma.SHM}, 600_000)
	startTrafficAt(t, "127.0.0.1:0", faulty, lossless, mixedSizes...).surviveCuts(faulty, testenv.Size(100, 200))
}

func TestGuestLosslessThroughCuts(t *testing.T) {
	device, _ := softroce.Devices(t)
	eachSetup(t, func(t *testing.T, stack rdma.Stack) {
		faulty := cutting(t, stack, 60_000)
		startTraffic(t, device, faulty, lossless, mixedSizes...).surviveCuts(faulty, testenv.Size(25, 200))
	})
}
