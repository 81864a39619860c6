package msgr

import (
	"context"
	"errors"
	"fmt"
	"slices"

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
//     Meanwhile their handlers may still connect, send and call.
//  3. It closes every conn, as [Conn.Close] does, and waits for its dispatchers.
//
// When ctx ends it gives up on what is left. Nil means that all that was queued has been
// delivered, and all that was received has been dispatched. Otherwise there is an error
// for each conn that may have lost something.
func (m *Messenger) Shutdown(ctx context.Context) error {
	if caller() != application {
		return errors.New("msgr: Shutdown waits for dispatchers, so call it from another goroutine")
	}
	// The conns that have ended already have reported their own losses.
	live := m.Conns()
	errs := []error{m.closeListeners()}
	conns := m.unretired()
	for _, c := range conns {
		c.advance(stageGoingAway, nil)
	}
	// A call may need a nested one to come back to us, so the depths close one by one.
	for depth := range wire.Depths {
		m.admittedDepth.Store(uint32(depth) + 1)
		for _, c := range m.unretired() {
			c.awaitWork(ctx, depth)
		}
	}

	m.mu.Lock()
	m.draining = true
	m.mu.Unlock()
	live, conns = union(live, m.Conns()), union(conns, m.unretired())
	for _, c := range live {
		c.advance(stageClosing, errClosing)
	}
	for _, c := range live {
		errs = append(errs, c.Close(ctx))
	}
	var unfinished error
	for _, c := range conns {
		if err := c.Wait(ctx); err != nil {
			unfinished = fmt.Errorf("%w: Shutdown gave up on the dispatchers: %w", ErrClosed, err)
		}
	}
	errs = append(errs, unfinished, m.Close())
	for _, c := range conns {
		if dropped := c.dispatch.dropped.Load(); dropped > 0 {
			errs = append(errs, fmt.Errorf("%w: %v did not dispatch %d messages that it had received", ErrClosed, c, dropped))
		}
	}
	return errors.Join(errs...)
}

func union(a, b []*Conn) []*Conn {
	all := slices.Concat(a, b)
	slices.SortFunc(all, olderFirst)
	return slices.Compact(all)
}

// awaitWork waits, until ctx ends, for a conn that is going away to dispatch what it had
// received, to answer the peer's calls down to the depth, and to end the calls of our own
// that had begun, which may call us back.
func (c *Conn) awaitWork(ctx context.Context, depth wire.Depth) {
	c.mu.Lock()
	defer c.mu.Unlock()
	_ = c.awaitLocked(ctx, func() bool { // The steps after it report what is lost.
		backlog := c.life.backlog
		answered := c.life.stage >= stageEnded || !c.theirs.ShallowerThan(depth+1) && !c.ours.AnyMarked()
		return backlog != nil && c.dispatch.queue.Reached(*backlog) && !c.dispatch.jobs.has(earlyJob) && answered
	})
}

// closeListeners returns once they are closed, whoever closes them.
func (m *Messenger) closeListeners() (err error) {
	m.unlistenOnce.Do(func() {
		m.mu.Lock()
		m.goingAway.Store(true)
		listeners := m.listeners // They stay listed, as the addresses that name us.
		m.mu.Unlock()
		for _, listener := range listeners {
			err = errors.Join(err, listener.Close())
		}
		m.sorter.Close()
	})
	return err
}

// Close ends every conn at once, as [Conn.MarkDown] does, and returns when the
// messenger has no goroutine, descriptor or chunk left. So it waits for running
// dispatchers, whose context it cancels. Called from any messenger's dispatcher or other
// callback, it only starts the work. Messages that the application still holds stay
// valid until released.
func (m *Messenger) Close() error {
	m.stopOnce.Do(func() { go m.stop() })
	if caller() != application {
		return nil
	}
	<-m.stopped
	return m.stopErr
}

func (m *Messenger) stop() {
	defer close(m.stopped)
	m.mu.Lock()
	m.stopping.Store(true)
	m.mu.Unlock()
	errs := []error{m.closeListeners()}
	for _, c := range m.unretired() {
		c.markDown(errMessengerClosed)
	}
	for _, w := range m.workers {
		errs = append(errs, w.loop.Do(w.handshakes.dropAll))
	}
	m.running.Wait()
	m.mu.Lock()
	m.listeners = nil
	m.mu.Unlock()
	m.stopErr = errors.Join(append(errs, m.network.Close())...)
	m.free()
}
