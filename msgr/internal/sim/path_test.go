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

// These tests run a lossy conn, which any fault would end, over a path with a rate and a delay.

const (
	mib           = 1 << 20
	usualPriority = 127
)

// A path joins two nodes. Its buffers are deep, so only the pacer keeps them short.
type path struct {
	*sim.World
	sim.Indifferent
	t    *testing.T
	a, b *side
	// delay is one way, and step how finely time passes.
	delay, step time.Duration
}

// A side is one node, and the direction in which it sends.
type side struct {
	node *sim.Node
	conn *sim.Conn
	rate float64 // in bytes a second

	// departed counts the bytes that have passed the bottleneck, and flying has those that are yet to arrive.
	departed float64
	flying   []flight

	// It keeps bulk queued, with this header and size. bulkQueued counts what has not been written.
	bulk                 wire.Header
	bulkSize, bulkQueued int
	// smallGap, unless it is zero, is how often it sends a small message.
	small                 wire.Header
	smallGap, smallSentAt time.Duration
	sentAt                []time.Duration

	// These are as of the last call of run.
	delivered int
	slowest   time.Duration
}

type flight struct {
	upTo     int
	arriveAt time.Duration
}

func newPath(t *testing.T, rate float64, roundTrip time.Duration, adjust ...func(*sim.Node)) *path {
	pool, err := chunkpool.New(chunkpool.Config{})
	require.NoError(t, err)
	p := &path{t: t, delay: roundTrip / 2, step: 250 * time.Microsecond}
	p.World = sim.NewWorld(rand.New(rand.NewPCG(1, 1)), pool.NewCache(), p)
	p.SocketSize = 32 * mib
	newSide := func(name string) *side {
		n := p.AddNode(name, proto.Policy{Lossy: true})
		n.Window.Bytes, n.WriteCopies = 64*mib, true
		for _, f := range adjust {
			f(n)
		}
		return &side{node: n, rate: rate, bulk: wire.Header{Kind: wire.KindReply, Priority: usualPriority}, small: wire.Header{Kind: wire.KindRequest, Priority: usualPriority}}
	}
	p.a, p.b = newSide("a"), newSide("b")
	for p.a.conn = p.a.node.Connect(p.b.node); p.a.conn.Session.State() != proto.Open; {
		p.tick()
	}
	p.b.conn = p.b.node.Conns[0]
	t.Cleanup(func() {
		p.t = nil
		p.Close()
		assert.NoError(t, pool.Close())
	})
	return p
}

// sides returns the side of a node, and the other.
func (p *path) sides(n *sim.Node) (own, other *side) {
	if n == p.a.node {
		return p.a, p.b
	}
	return p.b, p.a
}

func (p *path) Event(c *sim.Conn, event proto.Event) {
	if p.t != nil {
		assert.NoError(p.t, event.Err, "%s, after %v", c.Node.Name, p.Now)
	}
}

func (p *path) Finished(c *sim.Conn, e *proto.Envelope) {
	if s, _ := p.sides(c.Node); e.Size() > 0 && e.Size() == s.bulkSize {
		s.bulkQueued -= e.Size()
	}
}

func (p *path) Received(c *sim.Conn, m *proto.Incoming) {
	if _, from := p.sides(c.Node); m.Size() == smallSize {
		from.slowest, from.sentAt = max(from.slowest, p.Now-from.sentAt[0]), from.sentAt[1:]
	} else {
		from.delivered += m.Size()
	}
}

const smallSize = 100

var zeros = make([]byte, mib)

// run lets time pass, and measures what arrives.
func (p *path) run(d time.Duration) {
	p.a.delivered, p.a.slowest, p.b.delivered, p.b.slowest = 0, 0, 0, 0
	for end := p.Now + d; p.Now < end; p.tick() {
		for _, s := range []*side{p.a, p.b} {
			s.conn.Release(sim.All)
			for ; s.bulkSize > 0 && s.bulkQueued < 4*mib; s.bulkQueued += s.bulkSize {
				s.conn.Queue(p.Envelope(s.bulk, nil, nil, zeros[:s.bulkSize], &proto.Ticket{}))
			}
			if s.smallGap != 0 && p.Now >= s.smallSentAt+s.smallGap {
				s.smallSentAt, s.sentAt = p.Now, append(s.sentAt, p.Now)
				s.conn.Send(s.small, zeros[:smallSize], nil, nil)
			}
		}
	}
}

func (p *path) tick() {
	for _, e := range slices.Clone(p.Ends) {
		_, s := p.sides(e.Node)
		s.departed = min(s.departed+s.rate*p.step.Seconds(), float64(e.Written))
		s.flying = append(s.flying, flight{int(s.departed), p.Now + p.delay})
		for ; len(s.flying) > 0 && s.flying[0].arriveAt <= p.Now; s.flying = s.flying[1:] {
			for arrived := s.flying[0].upTo; e.Pending() && (e.Dialling() || arrived > e.Written-len(e.Inbound) || e.Unread()); {
				e.Step(arrived - (e.Written - len(e.Inbound)))
			}
		}
	}
	for end := p.Now + p.step; p.Now < end; {
		p.Advance(end - p.Now)
	}
}

// usesPath runs for a while, and requires that each of some sides gets most of its rate.
func (p *path) usesPath(d time.Duration, sides ...*side) {
	p.t.Helper()
	p.run(d)
	for _, s := range sides {
		assert.Greater(p.t, float64(s.delivered)/d.Seconds(), 0.8*s.rate, "%s's rate, by %v", s.node.Name, p.Now)
	}
}

// The sender's heartbeats are stuck behind its message all the while, and the receiver has nothing to say.
func TestALongMessageOnASlowLinkIsNotADeadPeer(t *testing.T) {
	for name, asCeph := range map[string]bool{"ours": false, "like Ceph": true} {
		t.Run(name, func(t *testing.T) {
			p := newPath(t, 2000, 0, func(n *sim.Node) { n.Config.AsCeph = asCeph })
			p.step = 100 * time.Millisecond
			p.a.conn.Send(wire.Header{}, nil, nil, zeros)
			p.run(30 * p.a.node.Config.Liveness)
			require.Zero(t, p.a.delivered)
			p.run(10 * p.a.node.Config.Liveness)
			require.Equal(t, mib, p.a.delivered)
		})
	}
}

// The fast side's transfer waits for echoes that are behind the slow side's own bulk.
func TestATransferThatWaitsForOurEchoHasNotStalled(t *testing.T) {
	p := newPath(t, mib, 0)
	p.step, p.b.rate = 100*time.Millisecond, 8000
	p.b.conn.Send(wire.Header{}, nil, nil, zeros)
	p.a.conn.Send(wire.Header{}, nil, nil, zeros)
	p.run(3 * time.Minute)
	require.Equal(t, 2*mib, p.a.delivered+p.b.delivered)
}

// Its payload is still arriving when the receiver's timer goes off, on a conn that has been idle.
func TestACompressedMessageHasItsTimeToArrive(t *testing.T) {
	p := newPath(t, 2000, 0, func(n *sim.Node) { n.Config.Compressors = []proto.Compressor{{Method: 1, Codec: runLength{}}} })
	p.step = 10 * time.Millisecond
	p.run(time.Minute)
	p.a.conn.Send(wire.Header{}, nil, nil, payload[:10_000])
	p.run(time.Second)
	require.Equal(t, 10_000, p.a.delivered)
}

func TestThePacerFollowsARoundTripThatGrowsAndShrinks(t *testing.T) {
	p := newPath(t, 10*mib, time.Millisecond)
	p.a.bulkSize = 128 << 10
	p.usesPath(time.Second, p.a)

	p.delay = 50 * time.Millisecond
	p.run(2500 * time.Millisecond)
	p.usesPath(time.Second, p.a)
	assert.InEpsilon(t, 2*p.delay, p.a.conn.Session.Path().RoundTrip, 0.2)

	p.delay, p.a.smallGap = time.Millisecond, 10*time.Millisecond
	p.run(3 * time.Second)
	p.usesPath(time.Second, p.a)
	assert.Less(t, p.a.slowest, 20*time.Millisecond)
}

func TestASmallMessagePassesBulkOfItsOwnPriority(t *testing.T) {
	for _, roundTrip := range []time.Duration{0, 40 * time.Millisecond} {
		p := newPath(t, 10*mib, roundTrip)
		p.a.bulkSize, p.a.smallGap = mib, 10*time.Millisecond
		p.run(time.Second)
		p.usesPath(4*time.Second, p.a)
		assert.Less(t, p.a.slowest, 2*roundTrip+20*time.Millisecond)
	}
}

// Each side's echoes are behind the other's bulk, which neither may take for a longer path.
func TestBulkBothWaysFillsThePathAndKeepsItsQueuesShort(t *testing.T) {
	p := newPath(t, 10*mib, 20*time.Millisecond)
	p.a.bulkSize, p.a.smallGap, p.b.smallGap = mib/4, 10*time.Millisecond, 10*time.Millisecond
	p.run(time.Second)
	p.b.bulkSize = mib / 4
	p.run(time.Second)
	p.usesPath(12*time.Second, p.a, p.b)
	assert.Less(t, max(p.a.slowest, p.b.slowest), 200*time.Millisecond)
}

// Each grant is just enough, and the small messages would spend some of it while it is on its way.
func TestSmallMessagesCannotKeepALargeOneFromItsRoom(t *testing.T) {
	p := newPath(t, 20*mib, 10*time.Millisecond, func(n *sim.Node) { n.Window.Bytes = mib / 2 })
	p.a.bulk, p.a.bulkSize, p.a.smallGap = wire.Header{Priority: 64}, mib, 7*time.Millisecond
	p.run(2 * time.Second)
	assert.Greater(t, p.a.delivered, 10*mib)
	assert.Less(t, p.a.slowest, 100*time.Millisecond)
}
