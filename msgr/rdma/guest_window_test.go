//go:build linux

package rdma_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv/softroce"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
)

func TestGuestASteadyStreamRegistersNothing(t *testing.T) {
	const (
		size     = 4 << 20
		messages = 6
	)
	device, _ := softroce.Devices(t)
	eachSetup(t, func(t *testing.T, stack rdma.Stack) {
		stack.AnyMemoryWindows = true
		tr := startTraffic(t, device, stack, msgr.Config{}, size)
		conn := tr.connect()
		made := func() uint64 { return stats(tr.client).RegistrationsMade + stats(tr.server).RegistrationsMade }
		for range 3 { // Each region of the pools is registered at its first use.
			tr.send(conn, 1)
		}
		regions := func() int { return tr.client.Pool().Stats().Regions + tr.server.Pool().Stats().Regions }
		warm, warmRegions, read := made(), regions(), stats(tr.server).BulkBytes
		for range messages {
			tr.send(conn, 1)
		}
		assert.Positive(t, warm)
		// A pool still grows if one message's buffer has not come back before the next is taken.
		assert.LessOrEqual(t, made()-warm, uint64(regions()-warmRegions))
		assert.Less(t, made()-warm, uint64(messages))
		assert.GreaterOrEqual(t, stats(tr.server).BulkBytes-read, uint64(messages*mostOf(size)))
		assert.GreaterOrEqual(t, stats(tr.client).WindowBinds, uint64(messages))
		assert.Zero(t, stats(tr.client).CopiedBytes+stats(tr.server).CopiedBytes)
	})
}

func TestGuestSoftRoCEGetsNoWindowsUnasked(t *testing.T) {
	device, _ := softroce.Devices(t)
	tr := startTraffic(t, device, rdma.Stack{Provider: rdma.Verbs}, msgr.Config{}, 1<<20)
	tr.send(tr.connect(), 1)
	assert.Positive(t, stats(tr.client).RunsSent)
	assert.Zero(t, stats(tr.client).WindowBinds)
}
