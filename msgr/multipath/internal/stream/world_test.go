package stream

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sort"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath/internal/frame"
)

const (
	kib = 1 << 10
	mib = 1 << 20
	ms  = time.Millisecond
)

var errCut = errors.New("cut")

// A world runs two real streams on one goroutine, with simulated links and time.
type world struct {
	rand   *rand.Rand
	now    time.Duration
	events []event // latest first
	fault  error   // the first promise that was broken

	config  Config
	client  *host
	server  *host
	routes  []*route
	redial  time.Duration // the longest wait before a path reconnects
	ragged  bool          // links and applications work in pieces of any size
	hostile bool          // the client breaks the protocol
	watcher func()        // runs after each event
}

type event struct {
	at time.Duration
	fn func()
}

// setup describes a world. Zero fields have the stack's defaults.
type setup struct {
	seed     uint64
	policy   frame.Policy
	paths    []shape
	window   int
	poolSize int
	quota    int
	ragged   bool
}

func newWorld(tb testing.TB, s setup) *world {
	w := &world{
		rand:   rand.New(rand.NewPCG(s.seed, 0)),
		config: Config{Window: cmp.Or(s.window, 16*mib), Heartbeat: 100 * ms, MaxMisses: 20, FirstTrip: 10 * time.Second},
		redial: 200 * ms, ragged: s.ragged,
	}
	w.client, w.server = newHost(tb, w, "client", s), newHost(tb, w, "server", s)
	w.client.peer, w.server.peer = w.server, w.client
	w.client.stream.Announce(s.policy, 1<<len(s.paths)-1)
	for i, shape := range s.paths {
		r := &route{world: w, slot: frame.Slot(i), shape: shape}
		w.routes = append(w.routes, r)
		r.connect()
	}
	return w
}

func (w *world) after(d time.Duration, fn func()) {
	at := w.now + d
	i := sort.Search(len(w.events), func(i int) bool { return w.events[i].at <= at })
	w.events = slices.Insert(w.events, i, event{at, fn})
}

func (w *world) failf(format string, args ...any) {
	if w.fault == nil {
		w.fault = fmt.Errorf("at %v: %s", w.now, fmt.Sprintf(format, args...))
	}
}

// runUntil runs until done, for at most d, and reports whether done came.
func (w *world) runUntil(d time.Duration, done func() bool) bool {
	end, instant := w.now+d, 0
	for w.fault == nil && !done() {
		last := len(w.events) - 1
		if last < 0 || w.events[last].at > end {
			w.now = end
			return false
		}
		next := w.events[last]
		if instant++; next.at > w.now {
			instant = 0
			w.client.checkTold()
			w.server.checkTold()
		} else if instant > 1e6 {
			w.failf("spinning")
		}
		w.now, w.events = next.at, w.events[:last]
		next.fn()
		w.client.checkBounds()
		w.server.checkBounds()
		if w.watcher != nil {
			w.watcher()
		}
	}
	return w.fault == nil
}

func (w *world) run(d time.Duration) { w.runUntil(d, func() bool { return false }) }

// size returns a number from 1 to limit, with small ones as likely as large.
func (w *world) size(limit int) int { return 1 + w.rand.IntN(min(limit, 1<<w.rand.IntN(23))) }

// some returns how many of n bytes to handle at once.
func (w *world) some(n int) int {
	if w.ragged && n > 0 && w.rand.IntN(3) == 0 {
		return w.size(n)
	}
	return n
}

// finish ends both streams, and returns the first fault, leaks included.
func (w *world) finish() error {
	return errors.Join(w.fault, w.client.finish(), w.server.finish())
}

// A host is one end: a stream, its driver and its application.
type host struct {
	world  *world
	name   string
	peer   *host
	stream *Stream
	pool   *chunkpool.Pool
	memory Memory
	links  [frame.MaxPaths]*link
	app

	woken     bool
	timer     int // the serial of the tick that is still to fire
	drops     int
	stalls    int
	lastCause error
	hoard     chunkpool.List
}

func newHost(tb testing.TB, w *world, name string, s setup) *host {
	size := cmp.Or(s.poolSize, 256*mib)
	pool, err := chunkpool.New(chunkpool.Config{MaxBytes: size})
	require.NoError(tb, err)
	cache := pool.NewCache()
	h := &host{world: w, name: name, pool: pool}
	h.memory = Memory{Cache: cache, Headers: cache.NewWriter(HeaderChunk), Quota: &Quota{Limit: cmp.Or(s.quota, size/4)}}
	h.stream = New(w.config, h, h.memory)
	h.Rouse()
	return h
}

func (h *host) Now() time.Duration { return h.world.now }
func (h *host) Delay()             { h.world.after(Delay, h.stream.Expire) }
func (h *host) Rouse()             { h.tickIn(h.world.config.Heartbeat) }

func (h *host) tickIn(d time.Duration) {
	h.timer++
	serial := h.timer
	h.world.after(d, func() {
		if serial == h.timer && !h.stream.Over() {
			h.tickIn(h.stream.Tick(d))
		}
	})
}

func (h *host) Wake() {
	if h.woken {
		return
	}
	h.woken = true
	h.world.after(0, func() {
		h.woken = false
		readable, writable := h.stream.Flush()
		if readable {
			h.read()
		}
		if writable {
			h.write()
		}
	})
}

func (h *host) Stalled(_ frame.Slot, stalled bool) {
	if stalled {
		h.stalls++
	}
}

func (h *host) Dropped(slot frame.Slot, cause error) {
	w := h.world
	if h.lastCause = cause; errors.Is(cause, frame.ErrMalformed) && !w.hostile {
		w.failf("%s: %v", h.name, cause)
	}
	h.drops++
	h.links[slot].abort()
	h.links[slot] = nil
	if h == w.client {
		w.after(1+time.Duration(w.rand.Int64N(int64(w.redial))), w.routes[slot].connect)
	}
}

func (h *host) checkBounds() {
	s, window := h.stream, h.world.config.Window
	switch {
	case s.sender.sent-s.sender.freed > uint64(window) || s.sender.segments.len > maxSegments:
		h.world.failf("%s keeps %d bytes in %d segments", h.name, s.sender.sent-s.sender.freed, s.sender.segments.len)
	case s.receiver.unread.Len() > window || s.reorder.bytes > window:
		h.world.failf("%s has a backlog of %d bytes, and %d to reorder", h.name, s.receiver.unread.Len(), s.reorder.bytes)
	}
}

// checkTold finds a lost notification before the next heartbeat can hide it.
func (h *host) checkTold() {
	s := h.stream
	unheard := slices.ContainsFunc(s.paths.up, func(p *Path) bool { return p.in.held && !p.in.inPayload() })
	if !h.paused && h.readErr == nil && !s.closed && (s.receiver.unread.Len() > 0 || s.receiver.complete() || unheard) {
		h.world.failf("%s was not told to read", h.name)
	}
}

// exhaust takes all of the pool for a while.
func (h *host) exhaust(d time.Duration) {
	if h.world.rand.IntN(2) == 0 {
		h.memory.Headers.Release() // Not even a frame can be sent.
	}
	for size := 256 * kib; size >= 256; size /= 2 {
		for b, err := h.memory.Cache.GetUrgent(size); err == nil; b, err = h.memory.Cache.GetUrgent(size) {
			h.hoard.Append(b)
		}
	}
	h.world.after(d, h.hoard.Reset)
}

func (h *host) finish() error {
	h.stream.Close()
	h.stream.Fail(errCut)
	h.hoard.Reset()
	h.unsent.Reset()
	h.memory.Headers.Release()
	h.memory.Cache.Close()
	err := errors.Join(h.checkFilled(), h.pool.Close())
	if used := h.memory.Quota.Used(); used != 0 || h.lent != 0 {
		err = errors.Join(err, fmt.Errorf("%s leaks %d bytes of quota and %d references", h.name, used, h.lent))
	}
	return err
}

// lend wraps b, and counts it until it is released.
func (h *host) lend(b []byte) chunkpool.Buf {
	h.lent++
	return chunkpool.Lend(b, func() { h.lent-- })
}
