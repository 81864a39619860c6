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
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/dispatch"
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

	// The messenger's lock guards these. Key is where the conn is filed. Shared says that Connect
	// made it, and refused that it ended because the peer refused our credentials.
	key             proto.Key
	shared, refused bool

	// driver is the loop's. Other goroutines leave it work under the lock, and then
	// post one of its tasks.
	driver driver

	// context is what its handlers' contexts end with, and source is the conn to their executors.
	context context.Context
	cancel  context.CancelCauseFunc
	source  dispatch.Source

	// These look after their own synchronisation.
	value atomic.Pointer[any]
	name  atomic.Pointer[connName]
	// predecessor is the conn to the peer that is leaving this one's address, until this one has opened.
	predecessor atomic.Pointer[Conn]
	// fenced says that no more messages may be dispatched, and watched that the loop wants to
	// hear of each handler that returns.
	fenced, watched atomic.Bool
	tally           connTally

	// mu guards the rest. Methods whose names end in Locked are called with it held.
	mu      sync.Mutex
	life    lifecycle
	outbox  outbox.Outbox
	mail    mail
	pings   calls.Pings
	streams streams
	// copying counts the senders that have let go of the lock to copy their payload, and loans
	// those that wait with their own memory.
	copying, loans int
	// jammedUntil is how long handlers' sends fail without waiting. See [jamTime].
	jammedUntil time.Time
	status      status
}

// A connTally has the counts that are kept off the loop.
type connTally struct {
	// These count messages that came to no good: nothing handles them, their handler failed, they
	// came to the fence, nobody waited for them, or they could not wait.
	unhandled, failed, dropped, shed, refused atomic.Uint64
	// These are for Config.MeasureTypes. The time is in microseconds.
	endedCalls, callTime atomic.Uint64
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
	roundTrip time.Duration
	// peerGoingAway says that the peer would refuse a call that is not nested.
	peerGoingAway bool
	// peerIsLinux says that the peer is the kernel's Ceph client.
	peerIsLinux bool

	// These are for a conn that is leaving. Shallowest is the least depth of the calls in progress,
	// and shallowestServed that of the peer's. EarlyWork is what had begun before it was leaving.
	leaving, earlyWork           bool
	shallowest, shallowestServed wire.Depth

	// held is what has been received, and is not known to be released. ReviewAfter is how much may
	// be released before the loop is woken for it.
	held, reviewAfter room.Load
	// calls counts ours, serving the peer's, and streams the streams among those. OldestCall is when the first arrived.
	calls, serving, streams int
	oldestCall              proto.Time
	counters                Counters
	unacked                 int // messages written, and not acknowledged
	lastErr                 error
	outage                  outage
	// handshakes counts the sockets that have opened, and the dials that have failed.
	handshakes uint32
}

func newConn(w *worker, id ConnID, key proto.Key) *Conn {
	m := w.messenger
	c := &Conn{messenger: m, worker: w, id: id, key: key, source: dispatch.Source{Loop: w.loop, Crew: &w.crew}}
	c.context, c.cancel = context.WithCancelCause(context.WithValue(context.Background(), depthKey{}, wire.Depth(1)))
	c.driver.init(c)
	c.outbox = outbox.New(room.Load(m.config.ConnSend), m.sendRoom)
	return c
}

// onLoop leaves the loop an errand.
func (c *Conn) onLoop(errand func(now proto.Time)) {
	c.mu.Lock()
	c.mail.errands = append(c.mail.errands, errand)
	c.mu.Unlock()
	c.driver.service.Post()
}

func (c *Conn) onLoopLocked(errand func(now proto.Time)) {
	c.mail.errands = append(c.mail.errands, errand)
	c.driver.service.Post()
}

// noteProgress tells the loop that a handler has returned, if something may be waiting for that.
func (c *Conn) noteProgress() {
	if c.watched.Load() {
		c.driver.service.Post()
	}
}

// noteReleased gives back the room of a request.
func (c *Conn) noteReleased(r *request) {
	c.mu.Lock()
	c.mail.addReleased(r)
	due := c.releaseDueLocked()
	c.mu.Unlock()
	if due && !c.driver.settling.Load() {
		c.driver.service.Post()
	}
}

// servingLocked counts the peer's calls that have not been released.
func (c *Conn) servingLocked() int { return max(c.status.serving-c.mail.releasedCalls, 0) }

func (c *Conn) releaseDueLocked() bool { return !c.mail.releasedLoad.Within(c.status.reviewAfter) }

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
