//go:build linux

package rdma

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/shm"
)

// A flowEnd is one end of a simulated socket.
type flowEnd struct {
	flow
	peer                 *flowEnd
	inFlight             []header // towards this end
	posted               int
	unsent, unread, read int
}

func (e *flowEnd) send(k kind) {
	h := header{kind: k}
	e.stamp(&h)
	e.peer.inFlight = append(e.peer.inFlight, h)
}

// act does one of the things that an end can, and reports whether it could.
func (e *flowEnd) act(t *testing.T, action int) bool {
	switch {
	case action == 0 && e.unsent > 0 && e.data.held > 0:
		e.unsent--
		e.send(kindBytes)
	case action == 1 && len(e.inFlight) > 0:
		h := e.inFlight[0]
		e.inFlight = e.inFlight[1:]
		require.NoError(t, e.accept(&h))
		if e.posted--; h.kind == kindBytes {
			e.unread++
		} else if h.kind == kindSpent {
			e.drained()
		}
	case action == 2 && e.unread > 0:
		e.unread--
		e.read++
		e.runsDone++ // The most that an end could have to tell.
		e.drained()
	case action == 3 && e.data.vacant > 0:
		e.posted++
		e.data.posted(1)
	case action == 4 && e.control.vacant > 0:
		e.posted++
		e.control.posted(1)
	case action == 5 && e.maySpeak() && (e.hasNews() || e.mustSpeak()):
		e.send(kindNews)
	case action == 6 && e.surplus > 0 && e.data.held > floorCredits:
		e.surplus--
		e.send(kindSpent)
	default:
		return false
	}
	require.LessOrEqual(t, len(e.peer.inFlight), e.peer.posted, "a send with no receive")
	return true
}

func TestFlowNeitherOverrunsNorStallsNorChatters(t *testing.T) {
	const actions, messages = 7, 40
	r := testenv.Rand(t)
	for range 200 {
		a := &flowEnd{flow: newFlow(), posted: firstReceives, unsent: messages}
		b := &flowEnd{flow: newFlow(), posted: firstReceives, unsent: messages, peer: a}
		a.peer = b
		ends := []*flowEnd{a, b}
		for range r.IntN(1500) {
			switch e := ends[r.IntN(2)]; r.IntN(60) {
			case 0:
				e.grow(r.IntN(8))
			case 1:
				e.target, e.recall = floorCredits, true
			default:
				e.act(t, r.IntN(actions))
			}
		}
		for rounds, busy := 0, true; busy; rounds++ {
			require.Less(t, rounds, 100*messages, "the talk never dies down")
			busy = false
			for _, i := range r.Perm(2 * actions) {
				busy = ends[i%2].act(t, i/2) || busy
			}
		}
		for _, e := range ends {
			require.Equal(t, messages, e.read)
			require.False(t, e.hasNews(), "news that cannot be told")
			require.Equal(t, e.window, e.peer.data.held+e.data.owed, "a credit is lost")
		}
	}
}

// checkAccounts checks that a node's credits are all backed, and all add up.
func (n *node) checkAccounts() {
	n.do(func() {
		for _, q := range n.workers[n.loop].queues {
			promised, spare := 0, q.spare.free
			for _, s := range q.sockets {
				f := &s.flow
				promised += f.data.granted + f.data.owed + f.control.granted + f.control.owed
				spare += f.window - floorCredits
				assert.GreaterOrEqual(n.t, f.window, floorCredits)
			}
			assert.Equal(n.t, q.spare.total, spare)
			if r := q.shared; r != nil {
				assert.Equal(n.t, len(r.posted)-len(r.free), promised+r.unclaimed)
				assert.GreaterOrEqual(n.t, r.unclaimed, 0)
			}
		}
	})
}

func (p *probe) window() (n int) {
	p.do(func() { n = p.inner().flow.window })
	return n
}

func TestSlowReadersStarveNoOther(t *testing.T) {
	for _, own := range []bool{false, true} {
		// The queue has 64 spare credits, which three sockets can hold.
		stack, _ := onCard(t, Stack{ChunkSize: 1024, NoSharedReceives: own}, shm.Profile{MaxCQDepth: 256})
		client, server := newNode(t, stack), newNode(t, stack)
		data := noise(200 << 10)
		var slow []*probe
		for range 4 {
			near, far := client.connect(server)
			near.send(client.buffer(data), client.buffer(data))
			far.expect(data)
			slow = append(slow, far)
		}
		near, far := client.connect(server)
		near.transfer(far, data)
		server.checkAccounts()
		for _, far := range slow {
			far.expect(data)
		}
		server.checkAccounts()
	}
}

func TestIdleSocketsGiveCreditsBack(t *testing.T) {
	stack, _ := onCard(t, Stack{ChunkSize: 1024, MaxCredits: 66}, shm.Profile{MaxCQDepth: 256})
	client, server := newNode(t, stack), newNode(t, stack)
	data := noise(200 << 10)
	var fars []*probe
	for range 2 { // Each in turn takes all that is spare.
		near, far := client.connect(server)
		assert.Equal(t, floorCredits, far.window())
		for far.window() < 66 {
			near.transfer(far, data)
		}
		fars = append(fars, far)
	}
	assert.Equal(t, floorCredits, fars[0].window())
	server.checkAccounts()
}

func TestAnIdleSocketPinsItsFloor(t *testing.T) {
	const sockets, region = 60, 256 << 10
	stack, _ := onCard(t, Stack{}, shm.Profile{Memlock: 64 << 20})
	client, server := newPlainNode(t, stack), newPlainNode(t, stack)
	client.budget.memlock, server.budget.memlock = unlimited, unlimited
	var pairs [][2]*probe
	for range sockets {
		near, far := client.connect(server)
		pairs = append(pairs, [2]*probe{near, far})
	}
	server.do(func() { assert.Len(t, server.workers[server.loop].queues, 2, "the first has filled") })
	assert.LessOrEqual(t, server.Stats().PinnedBytes, sockets*40<<10+2*bounceSize+region)
	for _, pair := range pairs {
		pair[0].transfer(pair[1], []byte("still here"))
	}
	server.checkAccounts()
}

func TestOpeningAndClosingLeavesNothing(t *testing.T) {
	stack, card := onCard(t, Stack{}, shm.Profile{})
	client, server := newNode(t, stack), newNode(t, stack)
	client.connect(server) // It keeps the queues, where a leak would collect.
	for i := range 100 {
		near, far := client.connect(server)
		near.transfer(far, []byte("hello"))
		if near.do(near.Close); i%2 == 0 {
			_ = far.failure()
		}
		far.do(far.Abort)
		server.until("the queue pairs", func() bool { return card.Census().QueuePairs == 2 })
	}
	server.checkAccounts()
	client.checkAccounts()
	assert.Less(t, server.host.Pool.Stats().InUseChunks, 20)
}
