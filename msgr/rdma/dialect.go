package rdma

import "github.com/asyncmsgr/asyncmsgr/chunkpool"

// A dialect is what the sends on a queue pair mean: ours, with headers and
// credits, or Ceph's, with neither. The rest of a socket is the same for both.
type dialect interface {
	needs(*device) needs
	// start returns the terms to keep to, given what the peer said in set-up.
	start(peer terms) terms
	// greeted reports whether the peer has shown that data passes, if it ever will.
	greeted() bool
	// greetAgain has the greeting sent once more, if it has had no answer.
	greetAgain()

	// stamp pays for a send, and writes its header to the start of space.
	stamp(k kind, r run, space []byte)
	// received takes over the chunk of a send that has arrived.
	received(whole chunkpool.Buf, length int)
	// sendControl stages the sends that are due and carry no data.
	sendControl()
	// confirmed reports whether the peer has said that it has our FIN.
	confirmed() bool
}

// needs is what a dialect asks of a socket.
type needs struct {
	flow         flow // to start with
	headerSize   int
	chunkSize    int // of the longest send
	receiveSize  int
	receiveDepth int
	// mayShareReceives says that credits keep the peer from emptying an SRQ.
	mayShareReceives bool
}

func newDialect(s *socket, b blueprint) dialect {
	if b.peerIsCeph {
		return cephDialect{s}
	}
	return &ownDialect{socket: s, dialler: b.dialler}
}
