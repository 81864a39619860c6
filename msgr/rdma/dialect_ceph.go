package rdma

import (
	"syscall"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
)

// cephReceives is what a Ceph peer gets. It has no credits to adapt by.
const cephReceives = 8

// In cephDialect a send is a bare chunk of the stream, and an empty one is a FIN
// that closes both ways. A sender that finds no receive is held back by its card's
// retries.
type cephDialect struct{ socket *socket }

func (cephDialect) needs(d *device) needs {
	// The one credit that we hold is never spent.
	f := flow{data: credits{held: 1, granted: cephReceives}, floor: cephReceives, window: cephReceives, target: cephReceives}
	size := d.network.config.CephBufferSize
	return needs{flow: f, chunkSize: size, receiveSize: size, receiveDepth: cephReceives}
}

func (c cephDialect) start(terms) terms     { return terms{ChunkSize: c.socket.receiver.needs.chunkSize} }
func (cephDialect) greeted() bool           { return true }
func (cephDialect) greetAgain()             {}
func (cephDialect) stamp(kind, run, []byte) {}

// confirmed is never so: Ceph answers a FIN by hanging up.
func (cephDialect) confirmed() bool { return false }

func (c cephDialect) received(whole chunkpool.Buf, length int) {
	s := c.socket
	s.flow.data.granted--
	if length > 0 {
		s.inbox.arrived(s.receiver.queue.bytes(whole, 0, length), run{})
		s.scheduleUpkeep()
		return
	}
	whole.Release()
	s.inbox.arrived(chunkpool.Buf{}, run{})
	s.receiver.gotFIN, s.receiver.discard = true, true
	s.failf("the peer has closed: %w", syscall.EPIPE)
}

func (c cephDialect) sendControl() {
	s := c.socket
	s.flow.data.grant() // Ceph is not told: it retries until there is a receive.
	if s.writer.owesFIN {
		s.writer.sendFIN()
	}
}
