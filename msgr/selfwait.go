package msgr

import (
	"context"
	"fmt"
	"reflect"
	"runtime/debug"
	"strings"
	"sync"
	"time"
)

// This file keeps a dispatcher that waits for a conn to end from waiting for itself,
// whether directly or through another dispatcher that does the same.

// A connAddress identifies a conn, as a stack trace shows it.
type connAddress uintptr

func addressOf(c *Conn) connAddress { return connAddress(reflect.ValueOf(c).Pointer()) }

// servingNames are those of Conn.serve and Conn.serveJob in a stack trace.
var servingNames [2]string

// servedConn returns the conn whose dispatcher the calling goroutine is, or zero. Go has
// no goroutine-local storage, but a trace shows each function's arguments. That is slow,
// and costs dispatch itself nothing.
func servedConn() (served connAddress) {
	if caller() != inCallback {
		return 0
	}
	trace := string(debug.Stack())
	for _, name := range servingNames {
		_, arguments, _ := strings.Cut(trace, name+"(")
		_, _ = fmt.Sscanf(arguments, "0x%x", &served) // Authentication serves no conn.
	}
	return served
}

// waitingDispatchers counts, for each conn, its dispatchers that are in Close or Wait.
var waitingDispatchers = struct {
	sync.Mutex
	of map[connAddress]int
}{of: map[connAddress]int{}}

func countWaiting(c connAddress, delta int) (now int) {
	w := &waitingDispatchers
	w.Lock()
	defer w.Unlock()
	w.of[c] += delta
	now = w.of[c]
	if now == 0 {
		delete(w.of, c)
	}
	return now
}

// guardWait returns the context with which to wait for c's end. For a dispatcher it ends
// with errWaitOnSelf if c's own dispatcher is waiting too, and c has stopped moving.
func (c *Conn) guardWait(ctx context.Context) (_ context.Context, done func()) {
	served := servedConn()
	if served == 0 {
		return ctx, func() {}
	}
	countWaiting(served, +1)
	ctx, cancel := context.WithCancelCause(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for before := c.Stats().SendQueue; ; {
			select {
			case <-ctx.Done():
				return
			case <-time.After(dispatcherPatience):
			}
			now := c.Stats().SendQueue
			if now == before && countWaiting(addressOf(c), 0) > 0 {
				cancel(errWaitOnSelf)
			}
			before = now
		}
	})
	return ctx, func() {
		cancel(nil)
		watcher.Wait()
		countWaiting(served, -1)
	}
}
