// Package stacktest checks that a [msgr.Stack] keeps the rules of the seam.
//
//	func TestConformance(t *testing.T) { stacktest.Run(t, mystack.Stack{}) }
//
// Each case opens the stack twice, on two hosts with two loops and a pool each.
// It reads once for each Readable and writes once for each Writable, so a lost
// notification stalls it. Throughout, the suite checks that handlers are called
// only when the seam allows, and that no goroutine, descriptor or chunk is left
// behind; so do not run it in parallel with other tests.
//
// The cases for [msgr.Borrower] are skipped if the stack's sockets are not one.
//
// A case that fails prints its seed, to be repeated with ASYNCMSGR_SEED.
package stacktest

import (
	"cmp"
	"net/netip"
	"testing"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// Run runs the whole suite on one stack, over loopback.
func Run(t *testing.T, stack msgr.Stack) { Suite{Client: stack}.Run(t) }

// A Suite is [Run] with settings. Only Client is required.
type Suite struct {
	// Client dials, and Server listens. A nil Server means the same as Client.
	Client, Server msgr.Stack
	// Host is the address to listen on and dial from. Zero means 127.0.0.1.
	Host netip.Addr
	// Small moves about a sixteenth of the data, for an emulated machine.
	Small bool
	// InProcess says that the stack cannot reach another process. Otherwise
	// one case runs the calling test again in a child process, which dials
	// with its own Client and is killed.
	InProcess bool
	// Unanswered returns an address at which a dial hears nothing. Nil means
	// a TCP port on Host that drops each SYN.
	Unanswered func(t *testing.T) string
	// Skip gives, by the name of a case, the reason not to run it.
	Skip map[string]string
}

var cases = []struct {
	name string
	run  func(*fixture)
}{
	{"Addresses", testAddresses},
	{"HostName", testHostName},
	{"BadAddress", testBadAddress},
	{"Refused", testRefused},
	{"TimedOut", testTimedOut},
	{"CloseWhileDialling", testCloseWhileDialling},
	{"ListenerClose", testListenerClose},
	{"ManySockets", testManySockets},

	{"PingPong", testPingPong},
	{"Order", testOrder},
	{"ShortReads", testShortReads},
	{"ShortWrites", testShortWrites},
	{"EarlyData", testEarlyData},
	{"Backpressure", testBackpressure},
	{"PoolExhausted", testPoolExhausted},
	{"LentMemory", testLentMemory},
	{"Bulk", testBulk},
	{"Move", testMove},
	{"MoveWhileBlocked", testMoveWhileBlocked},

	{"WriteCopies", testWriteCopies},
	{"Unpost", testUnpost},
	{"UnpostWhileThePeerIsStopped", testUnpostWhileThePeerIsStopped},
	{"UnpostAsThePeerAborts", testUnpostAsThePeerAborts},

	{"HalfClose", testHalfClose},
	{"BulkCutShort", testBulkCutShort},
	{"CloseDelivers", testCloseDelivers},
	{"CloseInFlight", testCloseInFlight},
	{"CloseInCallback", testCloseInCallback},
	{"Abort", testAbort},
	{"PeerDies", testPeerDies},
}

// Run runs each case as a subtest.
func (s Suite) Run(t *testing.T) {
	s.Host = cmp.Or(s.Host, loopback)
	if s.Server == nil {
		s.Server = s.Client
	}
	if s.Unanswered == nil {
		s.Unanswered = func(t *testing.T) string { return deafPort(t, s.Host) }
	}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			if reason, skip := s.Skip[c.name]; skip {
				t.Skip(reason)
			}
			testenv.NoLeaks(t)
			c.run(newFixture(t, s))
		})
	}
}
