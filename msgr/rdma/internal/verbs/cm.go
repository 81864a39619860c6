package verbs

import (
	"net/netip"
	"time"
)

// A CMProvider is a Provider that has rdma_cm, which connects queue pairs by IP
// address and port, with no TCP connection.
//
//	dialler                            listener
//	Resolve                            Listen
//	CMResolved: make a QP, Connect  →  CMRequest: make a QP, Accept or Reject
//	CMAccepted: Establish           →  CMEstablished
type CMProvider interface {
	NewCMChannel() (CMChannel, error)
}

// A CMChannel makes ids and reports their events. It is safe for concurrent use.
// All its calls but FD and Next, and those of its ids but Port and Addrs, are control calls.
type CMChannel interface {
	// Listen on "::" takes requests from both families.
	Listen(addr netip.AddrPort, trafficClass uint8) (CMID, error)
	// Resolve starts to find the device and the route that lead to an address.
	// From may be zero.
	Resolve(from netip.Addr, to netip.AddrPort, trafficClass uint8, timeout time.Duration) (CMID, error)

	// FD is readable while Next may have something to return.
	FD() int
	// Next returns the next event, already acknowledged, if there is one.
	Next() (event CMEvent, ok bool)

	// Close is called after every id is closed.
	Close()
}

// A CMID is a listener, or one end of a connection. It is used by one goroutine
// at a time. Connect and Accept are for the queue pair that was made with the id in
// its QPConfig. On iWARP, Connect and Close may wait minutes for a silent peer.
type CMID interface {
	// Port returns the device, number and MTU of the port that the id is bound to,
	// once its address is resolved or its request has arrived.
	Port() Port
	Addrs() (local, remote netip.AddrPort)

	// Agree gives what the two ends have agreed in their private data, in place of
	// what rdma_cm would choose. It comes before Accept or Establish. The path MTU
	// becomes the smaller of rdma_cm's and mtu, unless that is zero. Reads is as in
	// a Route.
	Agree(mtu, reads int)

	Connect(CMOffer) error
	Accept(CMOffer) error
	Reject(private []byte) error
	// Establish answers CMAccepted. The queue pair can then send.
	Establish() error

	// Close disconnects, if need be, and frees the id. The queue pair is closed
	// afterwards.
	Close()
}

// The most private data that a request and an acceptance can carry.
const (
	MaxCMRequest = 56
	MaxCMAnswer  = 148
)

// A CMOffer is what one end tells the other.
type CMOffer struct {
	// Private may arrive with zeros after it.
	Private []byte
	// Reads is how many READs may be in progress, the same in each direction.
	Reads int
	// SharedReceives says that the queue pair uses an SRQ.
	SharedReceives bool
}

// A CMEvent is something that happened to an id.
type CMEvent struct {
	Kind CMEventKind
	// ID is new for a CMRequest, and the caller's to close.
	ID       CMID
	Listener CMID    // for CMRequest
	Offer    CMOffer // for CMRequest and CMAccepted, and from a Reject
	Err      error   // for CMFailed; a rejection wraps syscall.ECONNREFUSED
}

// CMEventKind says what a CMEvent is about. Providers drop the kinds not listed.
type CMEventKind uint8

// The kinds of CMEvent. Data may arrive before CMEstablished does.
const (
	CMResolved CMEventKind = iota + 1
	CMRequest
	CMAccepted
	CMEstablished
	CMDisconnected
	// CMFailed ends an id's use. Among its causes are a device that is removed and
	// an address that has moved to another, as when a bond fails over.
	CMFailed
)
