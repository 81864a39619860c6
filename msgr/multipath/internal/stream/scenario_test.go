package stream

import (
	"fmt"
	"io"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/msgr/multipath/internal/frame"
)

const forEver = 1 << 40

var (
	lan      = shape{delay: 50 * time.Microsecond, rate: 100e6}
	slowLAN  = shape{delay: 50 * time.Microsecond, rate: 4e6}
	policies = []frame.Policy{frame.RoundRobin, frame.MinInflight, frame.MinLatency}
)

// scenario returns a world whose paths are up and measured.
func scenario(t *testing.T, policy frame.Policy, paths ...shape) *world {
	w := newWorld(t, setup{policy: policy, paths: paths})
	t.Cleanup(func() { assert.NoError(t, w.finish()) })
	w.run(250 * ms)
	return w
}

// flood sends messages of one size for ever, with a number of them outstanding.
func (h *host) flood(size, window int) {
	h.piece, h.peer.piece, h.ahead = size, size, size*window
	h.peer.lastGot, h.peer.maxPause = h.world.now, 0
	h.send(forEver)
}

// shares runs for d, and returns the fraction that h sent on each path.
func (h *host) shares(d time.Duration) []float64 {
	shares, total := make([]float64, len(h.world.routes)), 0.0
	for i := range shares {
		shares[i] = -float64(h.stream.Stats(frame.Slot(i)).SentBytes)
	}
	h.world.run(d)
	for i := range shares {
		shares[i] += float64(h.stream.Stats(frame.Slot(i)).SentBytes)
		total += shares[i]
	}
	for i := range shares {
		shares[i] /= total
	}
	return shares
}

func TestFailover(t *testing.T) {
	faults := map[string]func(*route){
		"killed":          func(r *route) { r.broken = true; r.cut(true, true) },
		"stalled":         func(r *route) { r.freeze(true, true) },
		"stalled onwards": func(r *route) { r.freeze(true, false) },
		"stalled back":    func(r *route) { r.freeze(false, true) },
	}
	for name, fault := range faults {
		for _, policy := range policies {
			for victim := range 2 {
				t.Run(fmt.Sprint(name, " policy ", policy, " path ", victim), func(t *testing.T) {
					wan := shape{delay: ms, rate: 1e6}
					w := scenario(t, policy, wan, wan)
					w.client.flood(16*kib, 4)
					w.run(330 * ms)
					fault(w.routes[victim])
					w.run(3 * time.Second)
					assert.Less(t, max(w.server.maxPause, w.now-w.server.lastGot), 500*ms)

					w.routes[victim].broken = false
					w.routes[victim].freeze(false, false)
					w.client.stream.Announce(frame.RoundRobin, 0b11)
					w.run(3 * time.Second)
					assert.InDelta(t, 0.5, w.client.shares(time.Second)[victim], 0.05, "its share once it is back")
				})
			}
		}
	}
}

func TestStalledPathIsRelievedBeforeItIsClosed(t *testing.T) {
	w := scenario(t, frame.RoundRobin, lan, lan)
	w.run(time.Minute) // Heartbeats are now at their slowest.
	w.routes[0].freeze(true, true)
	w.client.send(100)
	require.True(t, w.runUntil(400*ms, w.server.hasAll))
	assert.Positive(t, w.client.stream.Stats(0).FailedOver)
	assert.Zero(t, w.client.drops)

	w.run(2 * time.Second)
	assert.Equal(t, 1, w.client.drops)
}

// stallInsideBuffer returns a world in which the first path has stalled while it
// fills the reader's buffer.
func stallInsideBuffer(t *testing.T) *world {
	w := newWorld(t, setup{paths: []shape{slowLAN, slowLAN}})
	w.run(250 * ms)
	w.client.piece, w.server.piece = 200*kib, 200*kib
	w.client.send(200 * kib)
	require.True(t, w.runUntil(time.Second, func() bool { return w.server.got > 0 }))
	require.Positive(t, w.routes[0].ends[1].posted.Len())
	w.routes[0].freeze(true, true)
	w.ragged = true
	return w
}

func TestOvertakenLinkLosesTheReadersBuffer(t *testing.T) {
	w := stallInsideBuffer(t)
	require.True(t, w.runUntil(time.Second, w.server.hasAll))
	w.routes[0].freeze(false, false)
	require.NoError(t, w.finish())
}

func TestRoundRobinTakesTurns(t *testing.T) {
	w := scenario(t, frame.RoundRobin, lan, slowLAN, lan)
	w.client.flood(64, 1)
	assert.InDeltaSlice(t, []float64{1. / 3, 1. / 3, 1. / 3}, w.client.shares(50*ms), 0.01)
}

func TestAggregation(t *testing.T) {
	for _, c := range []struct {
		policy       frame.Policy
		second, want int // MB/s
	}{{frame.RoundRobin, 100, 190}, {frame.MinInflight, 100, 190}, {frame.MinInflight, 25, 118}} {
		w := scenario(t, c.policy, lan, shape{delay: lan.delay, rate: c.second * 1e6})
		w.client.flood(4*mib, 4)
		w.run(100 * ms)
		before := w.server.got
		w.run(300 * ms)
		assert.GreaterOrEqual(t, (w.server.got-before)/300e3, c.want, "%+v", c)
	}
}

func TestLongPathsAreFilled(t *testing.T) {
	far := shape{delay: 50 * ms, rate: 10e6}
	w := scenario(t, frame.MinInflight, far, far)
	w.client.flood(mib, 16)
	w.run(time.Second)
	before := w.server.got
	w.run(time.Second)
	assert.Greater(t, w.server.got-before, 17_000_000)
}

// TestMinLatency saturates the fast path both ways, which queues its heartbeats
// for longer than the other path's whole round trip.
func TestMinLatency(t *testing.T) {
	near, far := slowLAN, shape{delay: 2500 * time.Microsecond, rate: slowLAN.rate}
	w := scenario(t, frame.MinLatency, far, near)
	w.client.flood(mib, 4)
	w.server.flood(mib, 4)
	for _, h := range []*host{w.client, w.server} {
		assert.Equal(t, []float64{0, 1}, h.shares(time.Second), h.name)
		assert.Less(t, h.stream.Stats(1).Latency, ms, h.name)
	}
	w.routes[0].shape, w.routes[1].shape = near, far
	w.run(1500 * ms)
	for _, h := range []*host{w.client, w.server} {
		assert.Equal(t, []float64{1, 0}, h.shares(time.Second), h.name)
	}
}

func TestMinLatencyFailsOverInOrder(t *testing.T) {
	delayed := func(d time.Duration) shape { return shape{delay: d, rate: lan.rate} }
	w := scenario(t, frame.MinLatency, delayed(9*ms), delayed(ms), delayed(4*ms))
	w.routes[1].freeze(true, false)
	w.client.piece = 100
	w.client.send(100)
	require.True(t, w.runUntil(time.Second, w.server.hasAll))
	for slot, want := range []uint64{0, 100, 100} {
		assert.Equal(t, want, w.client.stream.Stats(frame.Slot(slot)).SentBytes, "path %d", slot)
	}
}

func TestRoundTripOfManySeconds(t *testing.T) {
	moon := shape{delay: 4 * time.Second, rate: lan.rate}
	w := scenario(t, frame.MinLatency, moon, shape{delay: 20 * ms, rate: lan.rate})
	w.client.flood(100, 1)
	assert.Equal(t, []float64{0, 1}, w.client.shares(6*time.Second), "a path not yet measured is not the fastest")
	require.Zero(t, w.client.stream.Stats(0).Latency)
	w.run(30 * time.Second)
	assert.InDelta(t, 8, w.client.stream.Stats(0).Latency.Seconds(), 0.01)

	w.routes[1].broken = true
	w.routes[1].cut(true, true)
	before := w.server.got
	w.run(time.Minute)
	assert.Greater(t, w.server.got, before+1000)
	assert.Equal(t, 1, w.client.drops, "only the path that was cut")
}

func TestBusyPathIsNotDead(t *testing.T) {
	w := scenario(t, frame.RoundRobin, shape{delay: ms, rate: 200 * kib})
	w.client.send(3 * mib)
	w.server.send(3 * mib)
	require.True(t, w.runUntil(20*time.Second, func() bool { return w.client.hasAll() && w.server.hasAll() }))
	assert.Zero(t, w.client.drops+w.server.drops)
}

func TestPeerThatStopsReadingIsNotDead(t *testing.T) {
	for _, quota := range []int{1, 64 * mib} {
		w := newWorld(t, setup{paths: []shape{lan, lan}, window: mib, quota: quota})
		w.server.pause(time.Minute)
		w.client.send(3 * mib)
		w.run(59 * time.Second)
		assert.LessOrEqual(t, w.client.stream.sender.sent, uint64(mib))
		require.True(t, w.runUntil(10*time.Second, w.server.hasAll))
		assert.Zero(t, w.client.drops+w.server.drops)
		require.NoError(t, w.finish())
	}
}

func TestFullReorderBufferDoesNotDeadlock(t *testing.T) {
	w := newWorld(t, setup{policy: frame.MinInflight, paths: []shape{lan, lan}, window: mib})
	w.run(250 * ms)
	w.routes[0].freeze(true, true)
	w.client.piece = 10 * kib
	w.client.send(3 * mib)
	w.run(100 * ms)
	require.EqualValues(t, mib, w.client.stream.sender.sent-w.client.stream.sender.freed, "the window is full")
	require.Zero(t, w.server.got, "and its first segment is missing")
	require.True(t, w.runUntil(500*ms, w.server.hasAll))
	require.NoError(t, w.finish())
}

func TestSegmentsAreBounded(t *testing.T) {
	w := scenario(t, frame.RoundRobin, lan)
	w.routes[0].freeze(false, true)
	w.client.piece = 1
	w.client.send(2 * maxSegments)
	assert.Equal(t, uint64(maxSegments), w.client.stream.sender.sent)
	w.routes[0].freeze(false, false)
	require.True(t, w.runUntil(time.Second, w.server.hasAll))
	w.run(2 * time.Second)
	assert.Empty(t, w.client.stream.sender.segments.places, "an idle stream gives the room back")
}

func TestAcksRideOnReplies(t *testing.T) {
	w := scenario(t, frame.RoundRobin, lan)
	w.client.piece, w.server.piece = 64, 64
	w.watcher = func() {
		w.server.send(w.server.got - w.server.toWrite)
		w.client.send(w.client.got + 64 - w.client.toWrite)
	}
	ends := w.routes[0].ends
	before := ends[0].frames + ends[1].frames
	w.run(100 * ms)
	assert.InEpsilon(t, 2*w.client.got/64, ends[0].frames+ends[1].frames-before, 0.01)
}

func TestIdleHeartbeatsAreSlow(t *testing.T) {
	w := scenario(t, frame.RoundRobin, lan)
	writesIn := func(d time.Duration) int {
		ends := w.routes[0].ends
		before := ends[0].frames + ends[1].frames
		w.run(d)
		return ends[0].frames + ends[1].frames - before
	}
	w.run(2 * time.Second)
	assert.InDelta(t, 2*20, writesIn(20*time.Second), 2, "a ping and a pong each second")
	w.run(20 * time.Second)
	assert.InDelta(t, 2*20, writesIn(100*time.Second), 2, "and later, each five")

	w.routes[0].freeze(true, true)
	assert.True(t, w.runUntil(20*time.Second, func() bool { return w.client.drops > 0 && w.server.drops > 0 }))
}

func TestCloseDeliversThroughAFailure(t *testing.T) {
	w := scenario(t, frame.RoundRobin, lan)
	w.client.send(2 * mib)
	w.run(10 * ms)
	w.client.toWrite = int(w.client.stream.sender.sent)
	w.client.stream.Close()
	w.routes[0].cut(true, true)
	require.True(t, w.runUntil(time.Second, w.server.stream.Over))
	w.run(ms)
	assert.Same(t, io.EOF, w.server.readErr)
	w.server.send(1)
	assert.ErrorIs(t, w.server.writeErr, syscall.EPIPE)
}

func TestAbortIsNotTheEnd(t *testing.T) {
	w := scenario(t, frame.RoundRobin, lan, lan)
	w.client.send(100)
	w.client.stream.Abort()
	w.run(10 * ms)
	assert.ErrorIs(t, w.server.readErr, syscall.ECONNRESET)
}
