package msgr

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// MarkDownAll marks down every conn, and returns them, so that each can be waited
// for. That includes the ones that have ended, and are still dispatching.
func (m *Messenger) MarkDownAll() []*Conn {
	conns := m.unretired()
	for _, c := range conns {
		c.MarkDown()
	}
	return conns
}

// Shutdown ends the messenger in good order:
//
//  1. It closes the listeners, and tells each peer to start no more calls. Those that
//     come anyway fail with [ErrGoingAway].
//  2. It waits for the calls that have begun and the messages that have arrived.
//     Meanwhile their handlers may still connect, send and call. If ctx has a deadline, the
//     last tenth of the time, up to a second, is kept for the next step.
//  3. It closes every conn, as [Conn.Close] does, and waits for its dispatchers.
//
// When ctx ends it gives up on what is left, and returns. Nil means that all that was queued has been
// delivered, and all that was received has been dispatched. Otherwise there is an error
// for each conn that may have lost something.
func (m *Messenger) Shutdown(ctx context.Context) error {
	if caller() != application {
		return errors.New("msgr: Shutdown waits for dispatchers, so call it from another goroutine")
	}
	working, cancel := leavingTimeToClose(ctx)
	defer cancel()
	// The conns that have ended already have reported their own losses.
	live := m.Conns()
	m.closeListeners(working, stuckTime)
	conns := m.unretired()
	for _, c := range conns {
		c.advance(stageGoingAway, nil)
	}
	m.awaitWork(working)

	m.mu.Lock()
	m.draining = true
	m.mu.Unlock()
	live, conns = union(live, m.Conns()), union(conns, m.unretired())
	for _, c := range live {
		c.advance(stageClosing, errClosing)
	}
	var errs []error
	for _, c := range live {
		errs = append(errs, c.Close(ctx))
	}
	var unfinished error
	for _, c := range conns {
		if err := c.Wait(ctx); err != nil {
			unfinished = fmt.Errorf("%w: Shutdown gave up on the dispatchers: %w", ErrClosed, err)
		}
	}
	errs = append(errs, unfinished, m.close(ctx))
	for _, c := range conns {
		if dropped := c.tally.dropped.Load(); dropped > 0 {
			errs = append(errs, fmt.Errorf("%w: %v did not dispatch %d messages that it had received", ErrClosed, c, dropped))
		}
	}
	return errors.Join(errs...)
}

// leavingTimeToClose returns a context that ends a little before ctx's deadline.
func leavingTimeToClose(ctx context.Context) (context.Context, context.CancelFunc) {
	deadline, ok := ctx.Deadline()
	if !ok {
		return context.WithCancel(ctx)
	}
	return context.WithDeadline(ctx, deadline.Add(-min(time.Until(deadline)/10, flushTime)))
}

// awaitWork waits for what has begun. A call may need a nested one to come back to us, so the
// depths close one by one.
func (m *Messenger) awaitWork(ctx context.Context) {
	for depth := range wire.Depths {
		m.admittedDepth.Store(uint32(depth) + 1)
		conns := m.unretired()
		for _, c := range conns {
			c.recountWork()
		}
		for _, c := range conns {
			c.awaitWork(ctx, depth)
		}
	}
}

func union(a, b []*Conn) []*Conn {
	all := slices.Concat(a, b)
	slices.SortFunc(all, olderFirst)
	return slices.Compact(all)
}

// closeListeners waits only so long for them to close, since that needs their loops, and a fast
// handler may be stuck on one.
func (m *Messenger) closeListeners(ctx context.Context, patience time.Duration) {
	e := &m.ending
	m.mu.Lock()
	if !m.goingAway.Swap(true) {
		e.unlistened = make(chan struct{})
		listeners := m.listeners // They stay listed, as the addresses that name us.
		go func() {
			defer close(e.unlistened)
			for _, listener := range listeners {
				e.unlistenErr = errors.Join(e.unlistenErr, listener.Close())
			}
			m.sorter.Close()
		}()
	}
	m.mu.Unlock()
	select {
	case <-e.unlistened:
	case <-time.After(patience):
	case <-ctx.Done():
	}
}

const (
	// flushTime is how long Close goes on delivering, and stuckTime how long it then waits for handlers.
	flushTime = time.Second
	stuckTime = time.Second
	// lastMoment is how long a Shutdown whose context has ended waits for handlers to see that.
	lastMoment = 100 * time.Millisecond
)

var errStuck = fmt.Errorf("%w: a handler or callback has not returned; the rest of the messenger is freed when it does", ErrClosed)

// An ending is the progress of Close. Each channel closes after its error has been set.
type ending struct {
	// Shutdown may be the one to close the listeners.
	unlistened  chan struct{}
	unlistenErr error

	// These close in this order.
	once                  sync.Once
	flushed, quiet, freed chan struct{}
	flushErr, freeErr     error
}

// Close ends every conn, with no goodbye. Calls fail, and nothing more is dispatched, but what Send
// has accepted is still delivered for up to a second. The error counts the messages that may not have been.
//
// It returns when the messenger has no goroutine, descriptor or chunk left. So it waits for running
// handlers, whose context it cancels. If one has not returned after another second it says so, and
// the rest is freed later. Called from any messenger's handler or other callback, it only starts the
// work. Messages that the application still holds stay valid until released.
func (m *Messenger) Close() error { return m.close(context.Background()) }

func (m *Messenger) close(ctx context.Context) error {
	e, first := &m.ending, false
	e.once.Do(func() {
		first, e.flushed, e.quiet, e.freed = true, make(chan struct{}), make(chan struct{}), make(chan struct{})
		go m.stop(ctx)
	})
	if caller() != application {
		return nil
	}
	var flushErr error
	if first { // The flush heeds our context.
		<-e.flushed
		flushErr = e.flushErr
	} else {
		select {
		case <-e.flushed:
		case <-ctx.Done():
		}
	}
	brief, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(lastMoment, cancel) })()
	select {
	case <-e.quiet:
	case <-time.After(stuckTime):
		return errors.Join(flushErr, errStuck)
	case <-brief.Done():
		return errors.Join(flushErr, errStuck)
	}
	select {
	case <-e.freed:
		return errors.Join(flushErr, e.freeErr)
	case <-brief.Done(): // A stack is still delivering to a slow peer.
		return flushErr
	}
}

func (m *Messenger) stop(ctx context.Context) {
	e := &m.ending
	m.mu.Lock()
	m.stopping.Store(true)
	m.mu.Unlock()
	m.closeListeners(ctx, lastMoment)
	e.flushErr = m.flush(ctx)
	close(e.flushed)

	<-e.unlistened
	errs := []error{e.unlistenErr}
	for _, w := range m.workers {
		errs = append(errs, w.loop.Do(w.handshakes.dropAll))
	}
	m.running.Wait()
	close(e.quiet)

	m.mu.Lock()
	m.listeners = nil
	m.mu.Unlock()
	e.freeErr = errors.Join(append(errs, m.network.Close())...)
	m.free()
	close(e.freed)
}

// flush ends every conn, and returns an error if one-way messages may have been lost.
func (m *Messenger) flush(ctx context.Context) error {
	live := m.Conns()
	for _, c := range m.unretired() {
		c.fence(stageFlushing, errMessengerClosed)
	}
	ctx, cancel := context.WithTimeout(ctx, flushTime)
	defer cancel()
	for _, c := range live {
		if c.awaitStage(ctx, stageEnded) != nil {
			c.advance(stageMarkedDown, nil)
		}
	}

	ctx, cancel = context.WithTimeout(context.Background(), lastMoment)
	defer cancel()
	var errs []error
	for _, c := range live {
		_ = c.awaitStage(ctx, stageEnded) // If its loop is stuck, Close says that.
		c.mu.Lock()
		if c.life.lost > 0 {
			errs = append(errs, fmt.Errorf("%w: %v may not have delivered %d one-way messages", ErrClosed, c, c.life.lost))
		}
		c.mu.Unlock()
	}
	return errors.Join(errs...)
}
