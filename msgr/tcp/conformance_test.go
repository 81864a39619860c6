package tcp_test

import (
	"net"
	"net/netip"
	"testing"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/stacktest"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

func TestConformance(t *testing.T) { stacktest.Run(t, tcp.Stack{}) }

func TestPortableConformance(t *testing.T) { stacktest.Run(t, tcp.Stack{Portable: true}) }

// Beside a stack that needs descriptors, as in multipath, the portable stack gets Linux's loops.
func TestPortableConformanceOnAnyLoopWithAnyPeer(t *testing.T) {
	onAnyLoop := struct{ msgr.Stack }{tcp.Stack{Portable: true}}
	stacktest.Suite{Client: tcp.Stack{}, Server: onAnyLoop, Small: true}.Run(t)
}

func TestConformanceOnIPv6WithSmallBuffers(t *testing.T) {
	probe, err := net.Listen("tcp", "[::1]:0")
	if err != nil {
		t.Skipf("no IPv6 loopback: %v", err)
	}
	_ = probe.Close()
	stack := tcp.Stack{SendBuffer: 16 << 10, ReceiveBuffer: 128 << 10, DSCP: 10}
	stacktest.Suite{Client: stack, Host: netip.IPv6Loopback(), Small: true}.Run(t)
}
