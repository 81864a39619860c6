//go:build linux

package rdma_test

import (
	"net/netip"
	"testing"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv/softroce"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
	"github.com/asyncmsgr/asyncmsgr/msgr/stacktest"
)

// eachSetup runs a test on the verbs provider with each way of setting up.
func eachSetup(t *testing.T, test func(*testing.T, rdma.Stack)) {
	for _, setup := range []rdma.Setup{rdma.SetupTCP, rdma.SetupCM} {
		t.Run(string(setup), func(t *testing.T) { test(t, rdma.Stack{Provider: rdma.Verbs, Setup: setup}) })
	}
}

// eachKind is eachSetup, with a shared receive queue and without. The two have little
// to do with each other, so only a full run tries all four pairs.
func eachKind(t *testing.T, test func(*testing.T, rdma.Stack)) {
	eachSetup(t, func(t *testing.T, stack rdma.Stack) {
		if stack.Setup == rdma.SetupTCP || testenv.Full() {
			t.Run("shared", func(t *testing.T) { test(t, stack) })
		}
		stack.NoSharedReceives = true
		if stack.Setup == rdma.SetupCM || testenv.Full() {
			t.Run("own", func(t *testing.T) { test(t, stack) })
		}
	})
}

// conformance returns the suite for a stack on one of the guest's devices.
func conformance(device softroce.Device, stack rdma.Stack) stacktest.Suite {
	stack.BulkThreshold = 64 << 10 // The small suite's runs are short.
	suite := stacktest.Suite{Client: stack, Host: device.Addr, Small: true}
	suite.Skip = map[string]string{"HostName": "localhost is on no RDMA device"}
	if stack.Setup == rdma.SetupCM {
		// The device's link drops whatever is not for its own address.
		suite.Unanswered = func(*testing.T) string { return netip.AddrPortFrom(device.Addr.Next(), 1).String() }
	}
	return suite
}

func TestGuestConformance(t *testing.T) {
	device, _ := softroce.Devices(t)
	eachKind(t, func(t *testing.T, stack rdma.Stack) { conformance(device, stack).Run(t) })
}
