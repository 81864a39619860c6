package sim_test

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/sim"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// The sender's heartbeats are stuck behind its message all the while, and the
// receiver has nothing to say. The conn is lossy, so any fault would end it.
func TestALongMessageOnASlowLinkIsNotADeadPeer(t *testing.T) {
	for name, asCeph := range map[string]bool{"ours": false, "like Ceph": true} {
		t.Run(name, func(t *testing.T) {
			pool, err := chunkpool.New(chunkpool.Config{})
			require.NoError(t, err)
			w := sim.NewWorld(rand.New(rand.NewPCG(1, 1)), pool.NewCache(), indifferent{})
			a, b := w.AddNode("a", proto.Policy{Lossy: true}), w.AddNode("b", proto.Policy{Lossy: true})
			a.Config.AsCeph, b.Config.AsCeph = asCeph, asCeph
			c := a.Connect(b)
			c.Send(wire.Header{}, nil, nil, make([]byte, 1<<20))

			for len(b.Conns) == 0 || len(b.Conns[0].Held) == 0 {
				require.NotEqual(t, proto.Closed, c.Session.State(), "after %v", w.Now)
				for _, e := range slices.Clone(w.Ends) {
					if e.Pending() {
						e.Step(200)
					}
				}
				w.Advance(100 * time.Millisecond)
			}
			assert.Greater(t, w.Now, 20*a.Config.Liveness)
			w.Close()
			assert.NoError(t, pool.Close())
		})
	}
}
