package msgr

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/fairq"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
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
}

// An epoch counts a conn's remote resets. Nothing of one reaches the next.
type epoch uint32

// A Conn is a session with one peer. It outlives its sockets.
type Conn struct {
	messenger *Messenger
	worker    *worker
	id        ConnID
	key       proto.Key
	target    string     // what to dial
	ownNonce  wire.Nonce // who to say that we are, if not a listener

	// service makes the loop settle the conn. It runs no dispatcher, so any
	// goroutine may run it; wake is for work that may run one.
	service, wake *eventloop.Task
	// settling is set while the loop is sure to settle the conn soon.
	settling atomic.Bool
	// fenced is set once nothing more may be dispatched.
	fenced atomic.Bool
	// awaitsPool is set while the pool has our request for memory.
	awaitsPool atomic.Bool
	value      atomic.Pointer[any]

	faultLog, dispatchLog logLimiter

	ctx    context.Context // the dispatchers'
	cancel context.CancelCauseFunc
	done   chan struct{}

	loopState
	dispatchQueue

	mu sync.Mutex
	sendQueue
	callTable
	// Left here for the loop.
	released    load // by the application, in this epoch
	wantRelease bool // the loop is waiting for that
	pings       []*ping
	pingWanted  bool
	down        error // the cause of a MarkDown
	closing     bool
	// Left here by the loop.
	epoch       epoch
	state       ConnState
	peer        Peer
	peerLimit   int // its largest message, if known
	bundleLimit int // the largest message to bundle, or noBundles
	info        SocketInfo
	published   Counters
	unacked     int
	held        load
	lastErr     error
	err         error         // why the conn takes no more messages
	over        bool          // the session has ended
	closeErr    error         // why it did not deliver everything
	changed     chan struct{} // if not nil, closed when the conn opens or ends
}

// loopState is the part of a conn that only its loop touches.
type loopState struct {
	session  *proto.Session
	socket   *socket
	timer    *eventloop.Timer
	timerAt  proto.Time
	counters Counters
	ended    bool
	// When the timer last looked for a quiet conn, and what had been sent by then.
	checkedAt   proto.Time
	checkedSent uint64
	// arrived is for the dispatch queue, at the end of this batch.
	arrived fairq.FIFO[*inbound]
	// deferred is a fast message that waits for an event's handler, and all
	// that came after it.
	deferred     fairq.FIFO[*inbound]
	loopEpoch    epoch
	throttled    bool   // the socket is paused until something is released
	overBudget   bool   // and it is the messenger's throttle that holds it
	reported     uint64 // events
	lastReported EventKind
}

func newConn(w *worker, id ConnID, key proto.Key) *Conn {
	m := w.messenger
	c := &Conn{messenger: m, worker: w, id: id, key: key, done: make(chan struct{})}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	c.session = proto.NewSession(m.protocol, w.workspace, time.Since(m.epoch))
	c.service, c.wake = w.loop.NewTask(c.settle), w.loop.NewTask(c.woken)
	c.timer, c.timerAt = w.loop.NewTimer(c.expire), proto.Never
	c.dispatch = c.runDispatchQueue
	c.lastTID, c.bundleLimit = firstCallTID, noBundles
	return c
}

// ID returns the conn's number.
func (c *Conn) ID() ConnID { return c.id }

// String names the conn for a log.
func (c *Conn) String() string { return fmt.Sprintf("conn %d (%s)", c.id, c.target) }

// Peer describes the other end. Until the conn has opened, it knows at most the
// address.
func (c *Conn) Peer() Peer {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.peer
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
	return c.err
}

// Ready waits until the conn has an open socket, or has ended. Sending does not
// need it. If ctx ends first, the error includes the conn's last fault.
func (c *Conn) Ready(ctx context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.state == StateStandby && c.err == nil {
		c.pingWanted = true // It is a reason to dial.
		c.service.Post()
	}
	if err := c.await(ctx, func() bool { return c.err != nil || c.state == StateOpen }); err != nil {
		return errors.Join(err, c.lastErr)
	}
	return c.err
}

// await waits, with the lock held before and after, for a change of state that
// makes done true.
func (c *Conn) await(ctx context.Context, done func() bool) error {
	if !done() && caller() == fastDispatcher {
		return errWaitOnLoop
	}
	for !done() {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if c.changed == nil {
			c.changed = make(chan struct{})
		}
		changed := c.changed
		c.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		c.mu.Lock()
	}
	return nil
}

// announce wakes await. The caller holds the lock.
func (c *Conn) announce() {
	if c.changed != nil {
		close(c.changed)
		c.changed = nil
	}
}

// MarkDown ends the conn at once, and does not wait. Queued messages are not
// sent, received ones are not dispatched, and calls fail; the [EventReset] that
// follows accounts for them. A dispatcher may still be running: to fence a
// peer, call [Conn.Wait] too.
func (c *Conn) MarkDown() { c.markDown(errMarkedDown) }

func (c *Conn) markDown(cause error) {
	c.fenced.Store(true)
	c.messenger.unfile(c, nil)
	c.mu.Lock()
	if c.down == nil {
		c.down = cause
	}
	c.refuse(cause)
	c.mu.Unlock()
	c.cancel(cause)
	c.service.Post()
}

// refuse stops the conn from taking messages. The caller holds the lock.
func (c *Conn) refuse(cause error) {
	if c.err == nil {
		c.err = cause
	}
	c.wakeSender()
	c.announce()
}

// Wait returns once the conn has ended and its last dispatcher and event handler
// have returned, or when ctx ends. So its own dispatchers must not call it.
func (c *Conn) Wait(ctx context.Context) error {
	if caller() == fastDispatcher {
		return errWaitOnLoop
	}
	select {
	case <-c.done:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Close ends the conn in good order. It takes no more messages except replies,
// waits for the calls in progress, delivers what is queued, and tells the peer.
// It returns nil if the peer has received everything. If ctx ends first, the
// conn is marked down. From a fast dispatcher it only starts, and says so.
func (c *Conn) Close(ctx context.Context) error {
	c.startClose()
	c.mu.Lock()
	err := c.await(ctx, func() bool { return c.over })
	closeErr := c.closeErr
	c.mu.Unlock()
	if err == nil || errors.Is(err, errWaitOnLoop) {
		return cmp.Or(err, closeErr)
	}
	err = fmt.Errorf("%w: %v gave up on delivering: %w", ErrClosed, c, err)
	c.markDown(err)
	return err
}

func (c *Conn) startClose() {
	c.closeWaits.Store(true)
	c.mu.Lock()
	c.closing = true
	c.refuse(errClosing)
	c.mu.Unlock()
	c.service.Post()
}

var errClosing = fmt.Errorf("%w: the conn was closed", ErrClosed)
