package msgr

import (
	"context"
	"fmt"
	"net"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/sorter"
)

// An Opening is the bytes with which a protocol's client begins.
type Opening string

// The openings of HTTP/2 in the clear, which is gRPC's without TLS, and of TLS.
const (
	OpeningHTTP2 Opening = "PRI * HTTP/2.0"
	OpeningTLS   Opening = "\x16\x03"
)

// OtherProtocols returns a listener for every socket that comes to the messenger's TCP ports
// and does not speak its protocol, so that a grpc.Server or an http.Server can share them. Call
// it before [Messenger.Listen]. Each conn is a *net.TCPConn with nothing read, which neither
// Config.Auth nor Config.Authorize has checked: its server needs security of its own.
//
// While it is open, the messenger waits for each client to speak first. A socket that has not
// spoken and been accepted within Config.HandshakeTimeout is closed, and so is the oldest when
// more than 16 times Config.MaxHandshakes wait. A stack with no TCP port gives it nothing.
//
// Shutdown and Close close the listener, and leave the conns that it has given out. Closing it
// yourself leaves the messenger listening. Until then, each call returns the same one.
func (m *Messenger) OtherProtocols() net.Listener { return m.sorter.Listen("") }

// OtherProtocol is [Messenger.OtherProtocols] for just the sockets that begin with an opening,
// so that several servers can share a port. The longest opening that fits takes a socket. It
// panics if the opening is over 64 bytes.
func (m *Messenger) OtherProtocol(opening Opening) net.Listener {
	if len(opening) > sorter.MaxOpening {
		panic(fmt.Sprintf("msgr: an opening has at most %d bytes, and %q has %d", sorter.MaxOpening, opening, len(opening)))
	}
	return m.sorter.Listen(string(opening))
}

// A Sorter takes the sockets of other protocols from a stack that listens on TCP, before that
// reads or writes. See [Messenger.OtherProtocols].
type Sorter interface {
	// IsSharing reports whether a new socket must go through Sort. It does not block.
	IsSharing() bool
	// Sort waits for a socket's first bytes, and reports whether the stack is to keep it. If
	// not, it has been handed on or closed. ctx ends when the stack's listener closes.
	Sort(ctx context.Context, conn *net.TCPConn) (isOurs bool)
}

func newSorter(m *Messenger) *sorter.Sorter {
	addr := func() net.Addr {
		if addrs := m.Addrs(); len(addrs) > 0 {
			return net.TCPAddrFromAddrPort(addrs[0])
		}
		return &net.TCPAddr{}
	}
	return sorter.New(sorter.Config{
		MaxWaiting: waitingPerHandshake * m.config.MaxHandshakes, Timeout: m.config.HandshakeTimeout, Addr: addr, Logger: m.log.Logger,
	})
}
