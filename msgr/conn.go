package msgr

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/calls"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/outbox"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// A ConnID numbers a messenger's conns, from 1.
type ConnID uint64

// Peer describes the other end of a conn, and what was agreed with it.
type Peer struct {
	// Name is what the peer calls itself.
	Name Name `json:"name"`
	// Identity is the name that authentication verified, or empty.
	Identity string `json:"identity,omitempty"`
	// Proof is what else the latest authentication verified, or nil.
	Proof Proof `json:"-"`
	// Addr is where the peer says that it listens. Its port is zero if it does not.
	Addr  netip.AddrPort `json:"addr"`
	Nonce uint32         `json:"nonce"`
	// Features are those that both ends have.
	Features Features `json:"features"`
	// GlobalID is the id that the accepting end gave to the dialling end.
	GlobalID    uint64            `json:"global_id,omitempty"`
	Auth        AuthMethod        `json:"auth"`
	Secure      bool              `json:"secure"`
	Compression CompressionMethod `json:"compression,omitempty"`
	Lossless    bool              `json:"lossless"`
	// Ceph is true if the peer speaks plain msgr2.1, with none of our extensions.
	Ceph bool `json:"ceph"`
	// Dialled is true if we dialled the socket, and so checked the peer as a server, not as a client.
	Dialled bool `json:"dialled"`
}

// An epoch counts a conn's remote resets. Nothing of one reaches the next.
type epoch uint32

// A Conn is a session with one peer. It outlives its sockets.
type Conn struct {
	// These never change.
	messenger *Messenger
	worker    *worker
	id        ConnID
	target    string     // what to dial
	ownNonce  wire.Nonce // who to say that we are, if not a listener

	// key is where the conn is filed. The messenger's lock guards it.
	key proto.Key

	// driver is the loop's. Other goroutines leave it work under the lock, and then
	// post one of its tasks.
	driver driver

	// These look after their own synchronisation.
	dispatch dispatcher
	theirs   calls.Theirs
	value    atomic.Pointer[any]
	name     atomic.Pointer[connName]

	// mu guards the rest. Methods whose names end in Locked are called with it held.
	mu          sync.Mutex
	life        lifecycle
	outbox      outbox.Outbox
	ours        calls.Ours[*call]
	callTimes   calls.Timeline[*call]
	pings       calls.Pings
	streams     streams
	withdrawals []withdrawal
	releases    *releases // nil until the application has held a message
	// copying counts the senders that have been admitted, and have let go of the lock
	// to copy their payload.
	copying int
	// jammedUntil is how long dispatchers' sends fail without waiting. See [jamTime].
	jammedUntil time.Time
	status      status
}

// status is what the loop publishes about a conn, for other goroutines.
type status struct {
	epoch epoch
	state ConnState
	peer  Peer
	info  SocketInfo
	// peerLimit is the peer's largest message, or zero if that is not known.
	peerLimit int
	// sizeLimit is a size that neither end objects to. It is zero until the conn has opened.
	sizeLimit int
	// bundleLimit is the largest message to bundle, or noBundles.
	bundleLimit int
	// peerGoingAway says that the peer would refuse a call that is not nested.
	peerGoingAway bool
	// peerHasLevels says that the peer knows all that a call can carry.
	peerHasLevels bool
	// peerIsLinux says that the peer is the kernel's Ceph client.
	peerIsLinux bool

	counters Counters
	unacked  int       // messages written, and not acknowledged
	held     room.Load // received, and not known to be released
	lastErr  error
}

func newConn(w *worker, id ConnID, key proto.Key) *Conn {
	m := w.messenger
	c := &Conn{messenger: m, worker: w, id: id, key: key}
	c.driver.init(c)
	c.dispatch.init(c)
	c.outbox = outbox.New(room.Load(m.config.ConnSend), m.config.BulkSize, m.sendRoom)
	c.status.bundleLimit = noBundles
	return c
}

// ID returns the conn's number.
func (c *Conn) ID() ConnID { return c.id }

// Messenger returns the messenger that the conn belongs to.
func (c *Conn) Messenger() *Messenger { return c.messenger }

// String names the conn for a log.
func (c *Conn) String() string { return fmt.Sprintf("conn %d (%s)", c.id, c.target) }

// Peer describes the other end. Until the conn has opened, it knows at most the
// address.
func (c *Conn) Peer() Peer {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.status.peer
}

func (c *Conn) peerNonce() wire.Nonce { return wire.Nonce(c.Peer().Nonce) }

// SetValue keeps the application's own state with the conn.
func (c *Conn) SetValue(v any) { c.value.Store(&v) }

// Value returns what SetValue kept, or nil.
func (c *Conn) Value() any {
	if v := c.value.Load(); v != nil {
		return *v
	}
	return nil
}

// Err returns why the conn takes no more messages, or nil if it does. The error
// wraps [ErrClosed] or [ErrReset].
func (c *Conn) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.life.err
}

// Ready waits until the conn has an open socket, or has ended. Sending does not
// need it. If ctx ends first, the error includes the conn's last fault.
func (c *Conn) Ready(ctx context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	ready := func() bool { return c.life.err != nil || c.status.state == StateOpen }
	if !ready() {
		defer c.pings.Cancel(c.pings.Start()) // It is a reason to dial.
		c.driver.service.Post()
	}
	if err := c.awaitLocked(ctx, ready); err != nil {
		return errors.Join(err, c.status.lastErr)
	}
	return c.life.err
}
