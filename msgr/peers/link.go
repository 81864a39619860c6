package peers

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

const (
	// The first failed dial earns no rest. From the second on, the rest doubles between these.
	minRest, maxRest = 20 * time.Millisecond, time.Second
	// Calls that need the peer cut a rest short, so many times at most.
	dialsPerRest = 16
	// downPatience is how long calls wait for a dial, if the last one failed.
	downPatience = time.Second
)

// A link finds a peer its conn. It dials only when a call names the peer, and one dial at a time.
//
// A call that has other peers to ask starts a dial once the rest is over, and does not wait for it.
// One that cannot do without the peer dials at once, so that it never fails for an outage that has ended.
type link struct {
	Peer
	messenger *msgr.Messenger
	clock     clock
	onUp      func()

	// conn is the last that has opened and proved the identity, which cannot change while it lasts.
	// up says that it is not known to be lost. restsUntil is never while a dial is in progress.
	// All three are written under the lock.
	conn       atomic.Pointer[msgr.Conn]
	up         atomic.Bool
	restsUntil atomicDuration

	mu   sync.Mutex
	dial *dial // nil between dials
	// lastErr is why the last dial failed, if it did, and nextRest what another failure would earn.
	lastErr  error
	nextRest time.Duration
	// hurriedAt is when a rest was last cut short.
	hurriedAt instant
}

const never instant = math.MaxInt64

// A dial is one try for a conn, which the calls that wait share.
type dial struct {
	began instant
	done  chan struct{}
	// One of these is set before done is closed.
	conn *msgr.Conn
	err  error
}

// lose notes that a conn takes no more calls.
func (l *link) lose(conn *msgr.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.conn.Load() == conn {
		l.up.Store(false)
	}
}

// check is for a conn that has been silent. A lossless one may be without a socket, and have yet to fail a call for that.
func (l *link) check(conn *msgr.Conn) {
	if !isOpen(conn) {
		l.lose(conn)
	}
}

func isOpen(conn *msgr.Conn) bool { return conn.Stats().State == msgr.StateOpen }

// wake starts a dial, if one is due.
func (l *link) wake(now instant) {
	if now < l.restsUntil.get() {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if now >= l.restsUntil.get() && !l.up.Load() {
		l.startLocked(now)
	}
}

func (l *link) isDown() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lastErr != nil
}

// connect returns a conn, or an error that wraps msgr.ErrNotRun.
func (l *link) connect(ctx context.Context, isNeeded bool) (*msgr.Conn, error) {
	conn, err := l.awaitDial(ctx, isNeeded)
	if old := l.conn.Load(); err != nil && old != nil && old.Err() == nil && isOpen(old) {
		return old, nil // A peer that is shutting down still serves the calls of handlers, which it may be waiting for.
	}
	return conn, err
}

func (l *link) awaitDial(ctx context.Context, isNeeded bool) (*msgr.Conn, error) {
	if err := msgr.CanWait(); err != nil {
		return nil, err
	}
	now := l.clock.now()
	l.mu.Lock()
	if !l.up.Load() && l.dial == nil && (now >= l.restsUntil.get() || isNeeded && l.hurryLocked(now)) {
		l.startLocked(now)
	}
	conn, d, lastErr := l.conn.Load(), l.dial, l.lastErr
	l.mu.Unlock()

	var impatient <-chan time.Time
	switch {
	case d == nil && lastErr == nil:
		return conn, nil
	case d == nil:
		return nil, lastErr
	case lastErr != nil:
		impatient = time.After(d.began + downPatience - now)
	}
	select {
	case <-d.done:
		return d.conn, d.err
	case <-impatient:
		return nil, lastErr
	case <-ctx.Done():
		if lastErr != nil {
			return nil, notRun{fmt.Errorf("%w, after: %s", causeOf(ctx), lastErr.Error())}
		}
		return nil, notRun{fmt.Errorf("%w, while dialling %s", causeOf(ctx), l.Addr)}
	}
}

// hurryLocked reports whether the rest may be cut short.
func (l *link) hurryLocked(now instant) bool {
	// A handshake that is refused is dear, and would only be again.
	if errors.Is(l.lastErr, msgr.ErrAuth) || l.hurriedAt != 0 && now-l.hurriedAt < l.nextRest/dialsPerRest {
		return false
	}
	l.hurriedAt = now
	return true
}

func (l *link) startLocked(now instant) {
	d := &dial{began: now, done: make(chan struct{})}
	l.dial = d
	l.restsUntil.set(never)
	go func() {
		defer close(d.done)
		if d.conn, d.err = l.reach(); d.err != nil {
			d.err = notRun{d.err}
		}
		l.finish(d)
	}()
}

func (l *link) finish(d *dial) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if errors.Is(d.err, ErrWrongIdentity) && !errors.Is(l.lastErr, ErrWrongIdentity) {
		log := l.messenger.Logger()
		log.Warn().Str("peer", l.Addr).Err(d.err).Msg("a peer of a set is not who it should be")
	}
	l.dial, l.lastErr = nil, d.err
	if d.err != nil {
		l.restsUntil.set(l.clock.now() + l.nextRest - rand.N(l.nextRest/2+1))
		l.nextRest = min(max(2*l.nextRest, minRest), maxRest)
		return
	}
	l.onUp()
	l.conn.Store(d.conn)
	l.up.Store(true)
	l.restsUntil.set(0)
	l.nextRest, l.hurriedAt = 0, 0
}

var errDialStuck = &codedError{"peers: the dial has not ended in twice msgr.Config.HandshakeTimeout", msgr.CodeUnavailable}

// reach ends when the messenger closes, at the latest.
func (l *link) reach() (*msgr.Conn, error) {
	ctx, cancel := context.WithTimeoutCause(context.Background(), 2*l.messenger.Config().HandshakeTimeout, errDialStuck)
	defer cancel()
	conn, err := l.messenger.Reach(ctx, l.Addr)
	if err != nil || l.Identity == "" {
		return conn, err
	}
	proved := conn.Peer().Identity
	if proved == "" {
		if proved, err = l.identityIfSelf(ctx, conn); err != nil {
			return nil, err
		}
	}
	if proved == l.Identity {
		return conn, nil
	}
	stats := conn.Stats()
	if _, notLiteral := netip.ParseAddrPort(stats.Target); notLiteral != nil && stats.Socket.Stack != "self" && stats.MessagesSent+stats.MessagesReceived == 0 {
		conn.MarkDown() // Nobody else has a use for it, and the name may lead elsewhere next time.
	}
	if proved == "" {
		return nil, fmt.Errorf("%w: %s should be %q, and has proved nothing: see msgr.Config.Auth", ErrWrongIdentity, l.Addr, l.Identity)
	}
	return nil, fmt.Errorf("%w: %s should be %q, and is %q", ErrWrongIdentity, l.Addr, l.Identity, proved)
}

// identityIfSelf returns who we are, if the conn is the messenger's own to itself. That one has no
// handshake, so it takes a real dial to find out.
func (l *link) identityIfSelf(ctx context.Context, conn *msgr.Conn) (string, error) {
	if self, err := l.messenger.Self(); conn != self {
		return "", err
	}
	scout, err := l.messenger.ConnectNew(l.Addr)
	if err != nil {
		return "", err
	}
	defer scout.Close(ctx)
	if err := scout.Ready(ctx); err != nil {
		return "", err
	}
	return scout.Peer().Identity, nil
}

// state returns what is known of the conn, and why it is down.
func (l *link) state() (State, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.lastErr != nil:
		return StateDown, l.lastErr
	case l.dial != nil:
		return StateDialling, nil
	case l.up.Load() && isOpen(l.conn.Load()):
		return StateUp, nil
	}
	return StateIdle, nil
}
