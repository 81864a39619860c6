package msgr

import (
	"errors"
	"net/netip"
	"time"

	"github.com/rs/zerolog"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/eventloop"
)

// ErrWouldBlock is what a socket returns, unwrapped, when it can do no more for
// now. Its handler is told when to try again.
var ErrWouldBlock = errors.New("msgr: operation would block")

// A Stack is a way to carry ordered byte streams: TCP, RDMA, or one of your
// own. A Stack value holds only settings, and may be opened many times. Package
// stacktest checks an implementation.
type Stack interface {
	// Open sets up what the stack needs to run on the host's loops. It is
	// called off the loops, and may block.
	Open(host Host) (Network, error)
}

// A Host is what a stack runs on. It outlives the Network opened on it.
type Host struct {
	Loops  *eventloop.Group
	Pool   *chunkpool.Pool
	Logger zerolog.Logger
	// CheckAddr, unless it is nil, refuses addresses that are out of bounds. A stack that
	// picks addresses of its own asks it before it sends anything to one.
	CheckAddr func(netip.Addr) error
	// Sorter may be nil. It knows the first bytes of this module's stacks, so one that
	// sends others of its own sets it to nil before it opens the stack below it.
	Sorter Sorter
}

// A Network is an open Stack. One that is made of others also has a method
// Unwrap() []Network, which returns them.
type Network interface {
	// Listen binds addr, as a rule "host:port". For each socket that
	// arrives, it picks a loop and calls accept there, with the socket
	// connected and no handler set. Listen is called off the loops, and may
	// block.
	Listen(addr string, accept func(ConnectedSocket)) (ServerSocket, error)

	// Dial starts to connect, and tells the handler the outcome in a later
	// callback. It is called on the given loop, and never blocks.
	Dial(loop *eventloop.Loop, to DialTarget, handler SocketHandler) ConnectedSocket

	// Close frees everything. It is called off the loops, after every socket
	// and listener has been closed. It gives sockets that are still
	// delivering up to a second, and returns when its goroutines have ended.
	Close() error
}

// A DialTarget says where to connect.
type DialTarget struct {
	// Addr is as a rule "host:port". A host name is resolved off the loop.
	Addr string
	// Source is the local address to dial from. Zero leaves it to the stack.
	Source netip.Addr
	// Timeout bounds the whole set-up. Zero means 10 s.
	Timeout time.Duration

	// The rest are hints. A stack that is made of others passes them on.

	// PreferredSource is an address to dial from when Source is zero, provided
	// that it shares a subnet with the one that would be used otherwise.
	PreferredSource netip.Addr
	// Chooser, unless it is nil, picks which address of a host name to dial.
	// Without one, the stack tries each until it connects.
	Chooser AddrChooser
}

// An AddrChooser lets a dialler spread its dials over the addresses of a name,
// since only it can tell that one of them accepts and then does not answer.
type AddrChooser interface {
	// Choose returns one of addrs, which is not empty. It is called on the
	// dial's loop, before the dial ends, and perhaps more than once.
	Choose(addrs []netip.AddrPort) netip.AddrPort
}

// A ServerSocket is a listening socket.
type ServerSocket interface {
	// Addr returns the bound address.
	Addr() netip.AddrPort
	// Close stops listening, and drops sockets that are still being set up.
	// When it returns, accept is not running and will not be called again.
	// It is called off the loops.
	Close() error
}

// A SocketHandler hears what a socket can do. Its methods are called on the
// socket's loop, never from within a call to the socket, and never after Close,
// Abort or MoveTo. Readable and Writable may be called needlessly.
type SocketHandler interface {
	// Connected ends a Dial, once, before any other call. A refusal wraps
	// syscall.ECONNREFUSED, and a time-out os.ErrDeadlineExceeded. The
	// socket must be closed even if it failed.
	Connected(err error)
	// Readable says that bytes, the end of the stream or an error have
	// arrived, or that the last read left some behind. So one read for each
	// call is enough, and a reader pauses by not reading: it may get no
	// further call until it reads again.
	Readable()
	// Writable says that a Write that would have blocked may now get further.
	Writable()
}

// An InfoWatcher is a SocketHandler that wants to know when its socket's Info
// changes, as a multipath socket's does at a failover. A socket whose Info can
// change looks for this method, and calls it as it would Readable. A stack that
// wraps another's handlers passes the call on.
type InfoWatcher interface {
	InfoChanged()
}

// A ConnectedSocket is an ordered, reliable byte stream that belongs to one
// loop. Call its methods only there. None of them blocks.
//
// The three ways to read can be mixed. Each gives the bytes that have arrived
// before any error, and an error before [ErrWouldBlock]. The end of the peer's
// stream is io.EOF. Errors persist, and a failed socket is always reported
// through Readable. When the pool is exhausted a socket says ErrWouldBlock, and
// calls its handler when there is memory again.
type ConnectedSocket interface {
	// Loop returns the loop that the socket belongs to.
	Loop() *eventloop.Loop
	// Info describes the socket. It is complete once the socket is connected,
	// and after that changes only as [InfoWatcher] says.
	Info() SocketInfo
	// SetHandler replaces the handler of a connected socket. If anything is
	// waiting to be read, the new handler is told.
	SetHandler(handler SocketHandler)

	// Read copies at least one byte into p, or returns an error.
	Read(p []byte) (int, error)
	// ReadInto appends at least one byte to dst without copying, or returns
	// an error. The bytes are read-only, and may pin larger chunks: copy what
	// is to be kept for long. It takes a bounded batch, and stops short of a
	// bulk run if it can, so that the reader may post a buffer for it.
	ReadInto(dst *chunkpool.List) error
	// ReadBulk posts dst for the next dst.Len() bytes of the stream, and
	// returns how long a prefix of it is filled. The error is nil only when
	// it is full. After ErrWouldBlock, call it with the same dst, and read in
	// no other way, on each Readable. The socket holds its own reference for
	// as long as anything may write to dst.
	ReadBulk(dst chunkpool.Buf) (filled int, err error)

	// Write starts sending what it can, a bounded amount, and removes that
	// from the front of src. It returns nil if it took everything, and
	// ErrWouldBlock if not. The bytes must never change afterwards. Pieces
	// marked with [chunkpool.Buf.AsBulk] are runs that the peer is expected
	// to read with ReadBulk, though it need not.
	Write(src *chunkpool.List) error
	// CloseWrite ends our stream after the bytes that Write has taken.
	// Reading goes on.
	CloseWrite() error

	// MoveTo hands a connected socket to another loop of the same host, with
	// all that it holds, and clears its handler. It must not be touched until
	// arrived runs, on the new loop. No bulk buffer may be posted.
	MoveTo(loop *eventloop.Loop, arrived func())

	// Close frees the socket. What Write has taken is still delivered,
	// followed by the end of the stream, provided that the peer reads it soon
	// and sends nothing more. Closing again does nothing.
	Close()
	// Abort is Close that drops what is undelivered. The peer's reads fail or
	// end.
	Abort()
}

// A Borrower is a ConnectedSocket that can be trusted with memory whose owner may want it
// back at any moment, as a caller does when its context ends. For any other the messenger
// copies. A socket that wraps another passes these on only if they hold for it too.
type Borrower interface {
	// WriteCopies reports whether Write keeps no reference to what it has taken. It is asked
	// once the socket is connected.
	WriteCopies() bool
	// UnpostBulk ends the posting of ReadBulk's buffer early, drops the socket's reference to
	// it, and returns how long a prefix is filled. Reading goes on from there, in any of the
	// three ways. If a device is writing to the buffer, it starts no more of that, reports
	// false, and calls Readable when it is worth calling again. It must never wait for the
	// peer's process.
	UnpostBulk() (filled int, ok bool)
}

// SocketInfo describes a socket.
type SocketInfo struct {
	// Stack names what carries the bytes: "tcp", "rdma", "multipath".
	Stack string `json:"stack"`
	// Provider is "verbs" or "shm" for RDMA, and otherwise empty.
	Provider string `json:"provider,omitempty"`
	// Device names the RDMA device, if there is one.
	Device string `json:"device,omitempty"`
	// Fallback says why the socket did not get a faster transport, if it
	// tried for one.
	Fallback string `json:"fallback,omitempty"`
	// Local and Remote are the two ends, with IPv4 addresses unmapped. The
	// listening end's port is the one that it listens on.
	Local  netip.AddrPort `json:"local"`
	Remote netip.AddrPort `json:"remote"`

	// Origin is set by a dialled socket that may take any of several paths. It
	// is the local address of the usual one, and so names this end to the peer
	// whichever path Local describes.
	Origin netip.Addr `json:"-"`
	// WriteCost is about how long a small Write keeps the loop busy. The
	// messenger writes more often where that is cheap. Zero means a system
	// call's worth, some 12 µs.
	WriteCost time.Duration `json:"-"`
}
