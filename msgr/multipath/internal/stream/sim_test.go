package stream

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath/internal/frame"
)

var (
	seeds   = flag.Int("seeds", defaultSeeds(), "how many worlds to simulate")
	oneSeed = flag.Uint64("seed", 0, "simulate only this world")
)

// defaultSeeds spares the race detector, which is slow and has nothing to find
// on one goroutine.
func defaultSeeds() int {
	if testenv.Race() {
		return 40
	}
	return 200
}

// storm is how long faults go on.
const storm = 4 * time.Second

func oneOf[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func randomShape(r *rand.Rand) shape {
	return shape{
		delay: oneOf(r, 10*time.Microsecond, ms, 20*ms, 400*ms),
		rate:  oneOf(r, 200*kib, 5*mib, 1000*mib),
	}
}

// stormyWorld returns a world in which a seed picks everything, and both ends
// send while paths lag, stall, die and return.
func stormyWorld(tb testing.TB, seed uint64) *world {
	r := rand.New(rand.NewPCG(seed, 1))
	s := setup{
		seed: seed, ragged: true, policy: frame.Policy(r.IntN(3)), poolSize: 16 * mib,
		window: oneOf(r, 64*kib, 300*kib, 2*mib), quota: oneOf(r, 1, 100*kib, 4*mib, 4*mib),
	}
	for range 1 + r.IntN(4) {
		s.paths = append(s.paths, randomShape(r))
	}
	w := newWorld(tb, s)
	moment := func() time.Duration { return time.Duration(r.Int64N(int64(storm))) }
	for range 1 + r.IntN(30) {
		at, h, n := moment(), oneOf(r, w.client, w.server), w.size(mib)
		w.after(at, func() { h.send(n) })
		if r.IntN(2) == 0 {
			w.after(at+oneOf(r, 0, ms, moment()/8), func() { w.strike(r, moment()) })
		}
	}
	return w
}

// strike commits one fault, which lasts for at most d.
func (w *world) strike(r *rand.Rand, d time.Duration) {
	route, h := oneOf(r, w.routes...), oneOf(r, w.client, w.server)
	switch r.IntN(9) {
	case 0:
		route.cut(r.IntN(2) == 0, r.IntN(2) == 0)
	case 1:
		if l := oneOf(r, route.ends[:]...); l != nil {
			l.fuse = w.size(mib) - 1
		}
	case 2, 3:
		route.freeze(r.IntN(4) > 0, r.IntN(4) > 0)
		w.after(d, func() { route.freeze(false, false) })
	case 4:
		route.broken = true
		w.client.stream.Drop(route.slot, errCut)
		w.after(d, func() { route.broken = false })
	case 5:
		route.shape = randomShape(r)
	case 6:
		h.pause(d)
	case 7:
		h.exhaust(d)
	case 8:
		w.client.stream.Announce(frame.Policy(r.IntN(3)), w.client.stream.settings.Slots)
	}
}

// weather runs a stormy world to its end. Every byte must arrive, and then the
// end of the stream, and closing must leave nothing behind.
func (w *world) weather() error {
	w.run(storm)
	for _, h := range []*host{w.client, w.server} {
		h.thenEnds = true
		h.write()
	}
	ended := func() bool { return errors.Is(w.client.readErr, io.EOF) && errors.Is(w.server.readErr, io.EOF) }
	if !w.runUntil(10*time.Minute, ended) {
		w.failf("no progress: the client has %d of %d, and the server %d of %d",
			w.client.got, w.server.toWrite, w.server.got, w.client.toWrite)
	}
	w.client.stream.Close()
	if !w.runUntil(time.Minute, w.client.stream.Parting) {
		w.failf("the client never learnt that its stream had arrived")
	}
	return w.finish()
}

func TestSimulation(t *testing.T) {
	r := testenv.Rand(t)
	var drops, stalls int
	for range *seeds {
		seed := r.Uint64()
		if *oneSeed != 0 {
			seed = *oneSeed
		}
		w := stormyWorld(t, seed)
		require.NoError(t, w.weather(), "repeat with -seed %d", seed)
		if *oneSeed != 0 {
			return
		}
		drops, stalls = drops+w.client.drops-len(w.routes), stalls+w.client.stalls
	}
	t.Logf("%d worlds, in which the client lost %d links and saw %d stalls", *seeds, drops, stalls)
}

func TestSimulationRepeats(t *testing.T) {
	seed := testenv.Rand(t).Uint64()
	var outcomes [2]string
	for i := range outcomes {
		w := stormyWorld(t, seed)
		require.NoError(t, w.weather())
		outcomes[i] = fmt.Sprint(w.now, w.client.drops, w.server.stalls, w.client.stream.Stats(0))
	}
	require.Equal(t, outcomes[0], outcomes[1])
}

// TestSimulationCanFail gives it links that break the seam's promises.
func TestSimulationCanFail(t *testing.T) {
	sabotage := func(tamper func([]byte) []byte) error {
		w := newWorld(t, setup{paths: []shape{lan}})
		w.routes[0].tamper = tamper
		w.client.send(10)
		w.client.piece = 1000
		w.client.send(1000)
		return w.weather()
	}
	t.Run("a changed byte", func(t *testing.T) {
		require.ErrorContains(t, sabotage(func(p []byte) []byte {
			if len(p) > 1000 {
				p[500]++
			}
			return p
		}), "wrong bytes")
	})
	t.Run("a lost segment", func(t *testing.T) {
		require.ErrorContains(t, sabotage(func(p []byte) []byte {
			if len(p) > 1000 {
				return nil
			}
			return p
		}), "no progress")
	})
	t.Run("a write after an abort", func(t *testing.T) {
		w := stallInsideBuffer(t)
		w.routes[0].haunted = true
		require.True(t, w.runUntil(time.Second, w.server.hasAll))
		w.routes[0].freeze(false, false)
		require.ErrorContains(t, w.finish(), "the reader already had")
	})
}
