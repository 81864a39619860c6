package grpcmsgr

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

const (
	// The pause before a dial doubles between these, and is none after a second with no dial.
	minPause, maxPause = 2 * time.Millisecond, 250 * time.Millisecond
	// dialTimeout bounds the dials of a lossless conn, which by itself would try until it expired.
	dialTimeout = 20 * time.Second
	// failFastWait is how long a call without WaitForReady waits for a dial, if the last one failed.
	failFastWait = time.Second
	// closeWait is how long Close waits for unary calls, and for the goodbye.
	closeWait = time.Second
	// While the fallback carries calls, the time between dials doubles from maxPause to this.
	maxFallbackPause = 10 * time.Second
)

var (
	clientClosed       = status.New(codes.Canceled, "grpcmsgr: the client is closed")
	errMessengerClosed = errors.New("the messenger takes no more conns")
)

// A dial is one try for a link, which all the calls that wait share.
type dial struct {
	done chan struct{}
	// One of these is set before done is closed.
	link *link
	err  error
}

// A dialler finds a client its link. It dials only while a call waits. Each conn has one
// goroutine, which sees it from its dial to its end:
//
//	dialling ──→ current ──the server is going away──→ draining ──→ ended
//	    └───────────┴──────────────────a fault──────────────────────┘
//
// If the client has a fallback, a dial that fails or is slow makes that the current link. It
// stays so until a later dial succeeds, or it finds no server either.
type dialler struct {
	messenger *msgr.Messenger
	addr      string
	options   *clientOptions
	fallback  *fallback // nil for none
	// ctx ends when the client is closed.
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
	current atomic.Pointer[link]

	mu         sync.Mutex
	inProgress *dial // nil between dials
	// lastErr is why the last dial failed, if it did, and lastDial when it ended.
	lastErr  error
	lastDial time.Time
	pause    time.Duration
	// expectedBy is when a server that left in good order should be back.
	expectedBy time.Time
	// fellBack is when the fallback became the current link.
	fellBack time.Time
}

func newDialler(m *msgr.Messenger, addr string, options *clientOptions) (*dialler, error) {
	first, err := m.ConnectNew(addr)
	if err != nil {
		return nil, err
	}
	d := &dialler{messenger: m, addr: addr, options: options, inProgress: &dial{done: make(chan struct{})}}
	if options.fallback != nil {
		d.fallback = newFallback(options.fallback, newGuard(m.Config(), first.Stats().Target))
	}
	d.ctx, d.cancel = context.WithCancel(context.Background())
	d.running.Go(func() { d.run(first) })
	return d, nil
}

func (d *dialler) close() {
	d.mu.Lock()
	d.cancel()
	d.current.Store(nil)
	d.mu.Unlock()
	d.running.Wait()
}

// ready returns the current link, or nil. If that is the fallback, it starts a dial when one is due.
func (d *dialler) ready() *link {
	l := d.current.Load()
	if l == nil || l.conn != nil {
		return l
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if pause := min(max(d.lastDial.Sub(d.fellBack), maxPause), maxFallbackPause); time.Since(d.lastDial) > pause && d.ctx.Err() == nil {
		d.dialLocked()
	}
	return l
}

// await returns a link, or a status error.
func (d *dialler) await(ctx context.Context, waitForReady bool) (*link, error) {
	for isFirst := true; ; isFirst = false {
		d.mu.Lock()
		if d.ctx.Err() != nil {
			d.mu.Unlock()
			return nil, clientClosed.Err()
		}
		if l := d.current.Load(); l != nil {
			d.mu.Unlock()
			return l, nil
		}
		// The server may have started since a dial that began before this call.
		isStale := isFirst && d.inProgress != nil
		attempt, lastErr := d.dialLocked(), d.lastErr
		failsFast := !waitForReady && time.Now().After(d.expectedBy)
		d.mu.Unlock()

		var impatient <-chan time.Time
		canFallBack := d.fallback != nil && mayFallBack(lastErr)
		if canFallBack || failsFast && lastErr != nil {
			impatient = time.After(failFastWait)
		}
		select {
		case <-attempt.done:
		case <-impatient:
			if canFallBack {
				return d.fallBackMeanwhile(), nil
			}
			return nil, d.unavailable(lastErr)
		case <-ctx.Done():
			return nil, d.gaveUp(ctx.Err(), lastErr, waitForReady)
		}
		switch {
		case d.ctx.Err() != nil:
		case attempt.link != nil:
			return attempt.link, nil
		case failsFast && !isStale || errors.Is(attempt.err, errMessengerClosed):
			return nil, d.unavailable(attempt.err)
		}
	}
}

func (d *dialler) unavailable(cause error) error {
	return withCode(codes.Unavailable, fmt.Errorf("grpcmsgr: connecting to %s: %w", d.addr, cause))
}

// gaveUp is the error of a call whose context ended while it waited for a link.
func (d *dialler) gaveUp(ctxErr, lastErr error, waitForReady bool) error {
	switch {
	case lastErr == nil || errors.Is(ctxErr, context.Canceled):
		return status.FromContextError(ctxErr).Err()
	case waitForReady:
		return withCode(codes.DeadlineExceeded, fmt.Errorf("%w, while connecting to %s: %w", ctxErr, d.addr, lastErr))
	default:
		return d.unavailable(lastErr) // It did not ask to wait, so it gets what it would have at once.
	}
}

// dialLocked returns the dial in progress, and starts one if there is none.
func (d *dialler) dialLocked() *dial {
	if d.inProgress != nil {
		return d.inProgress
	}
	d.inProgress, d.pause = &dial{done: make(chan struct{})}, min(max(2*d.pause, minPause), maxPause)
	if time.Since(d.lastDial) > time.Second {
		d.pause = 0
	}
	paused := time.After(time.Until(d.lastDial.Add(d.pause)))
	d.running.Go(func() {
		select {
		case <-paused:
		case <-d.ctx.Done():
			d.endDial(nil, d.ctx.Err())
			return
		}
		conn, err := d.messenger.ConnectNew(d.addr)
		if err != nil {
			d.endDial(nil, fmt.Errorf("%w: %w", errMessengerClosed, err))
			return
		}
		d.run(conn)
	})
	return d.inProgress
}

func (d *dialler) endDial(l *link, err error) {
	fallsBack := err != nil && d.fallback != nil && mayFallBack(err) && d.ctx.Err() == nil
	if fallsBack && !errors.Is(err, syscall.ECONNREFUSED) {
		d.fallback.wake()
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if fallsBack {
		l = d.fallBackLocked()
	} else if d.ctx.Err() == nil {
		d.current.Store(l)
	}
	d.lastErr, d.lastDial, d.inProgress.link, d.inProgress.err = err, time.Now(), l, err
	close(d.inProgress.done)
	d.inProgress = nil
}

// mayFallBack is false if a dial found our protocol, and one end refused the other.
func mayFallBack(dialErr error) bool {
	return !errors.Is(dialErr, msgr.ErrAuth) && !errors.Is(dialErr, errMessengerClosed)
}

// fallBackMeanwhile returns a link for the calls that would wait for a slow dial.
func (d *dialler) fallBackMeanwhile() *link {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.fallBackLocked()
}

// fallBackLocked returns the current link, which is the fallback if there was none.
func (d *dialler) fallBackLocked() *link {
	l := d.current.Load()
	if l == nil {
		l, d.fellBack = &link{addr: d.addr}, time.Now()
		if d.ctx.Err() == nil {
			d.current.Store(l)
		}
	}
	return l
}

// run sees a conn from its dial to its end.
func (d *dialler) run(conn *msgr.Conn) {
	if err := d.awaitOpen(conn); err != nil {
		conn.MarkDown()
		d.endDial(nil, err)
		return
	}
	l := newLink(conn, d.addr)
	_, tellEnd := d.options.stats.beginConn(l.peer.get(), true)
	defer tellEnd()
	d.endDial(l, nil)

	if conn.Wait(d.ctx) == nil {
		d.noteRefusal(l, conn.Err())
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), closeWait)
	defer cancel()
	_ = conn.Close(ctx) // Whatever it loses belongs to a call, which says so.
}

// awaitOpen waits for a conn's first socket. A lossy conn ends if its dial fails. A
// lossless one dials on, so we look now and then at how that is going.
func (d *dialler) awaitOpen(conn *msgr.Conn) error {
	for began := time.Now(); ; {
		ctx, cancel := context.WithTimeout(d.ctx, 50*time.Millisecond)
		err := conn.Ready(ctx)
		cancel()
		isRefused := errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, msgr.ErrAuth) || errors.Is(err, msgr.ErrIncompatible)
		if d.fallback != nil && conn.Stats().LastError != "" {
			isRefused = true // A server of another protocol may just hang up.
		}
		if err == nil || isRefused || conn.Err() != nil || d.ctx.Err() != nil || time.Since(began) > dialTimeout {
			return err
		}
	}
}

// noteRefusal hears why a link did not run a call, and gives the link up if it will run no
// more. It reports whether the server is restarting.
func (d *dialler) noteRefusal(l *link, cause error) (isExpectedBack bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	// grpc-go does not say how a server left, so one that was serving is given the time to restart.
	isLeaving := l.hasServed.Swap(false) || errors.Is(cause, msgr.ErrPeerClosed)
	if isLeaving || l.conn == nil || l.conn.Err() != nil {
		d.current.CompareAndSwap(l, nil)
	}
	if isLeaving && d.current.Load() == nil {
		d.expectedBy = time.Now().Add(d.options.restartWait)
	}
	return time.Now().Before(d.expectedBy)
}
