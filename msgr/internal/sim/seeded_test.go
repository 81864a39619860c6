package sim_test

import (
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/sim"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

var (
	firstSeed = flag.Uint64("sim.first", 1, "the first seed")
	seeds     = flag.Uint64("sim.seeds", 0, "how many seeds to run (default 3000, or 500 under the race detector)")
	verbose   = flag.Bool("sim.log", false, "print each event")
)

func TestSeeds(t *testing.T) {
	count := *seeds
	if count == 0 {
		if count = 3000; testenv.Race() {
			count = 500
		}
	}
	pool, err := chunkpool.New(chunkpool.Config{})
	require.NoError(t, err)
	defer pool.Close()
	cache := pool.NewCache()
	reached := tally{}
	for seed := *firstSeed; seed < *firstSeed+count; seed++ {
		err := runSeed(seed, cache, reached)
		if leaked := pool.Stats().InUseChunks; err == nil && leaked != 0 {
			err = fmt.Errorf("%d chunks were not returned", leaked)
		}
		require.NoError(t, err, "repeat with -sim.first=%d -sim.seeds=1 -sim.log", seed)
	}
	t.Logf("%d seeds: %v", count, reached)
	for what, times := range reached {
		require.True(t, times > 0 || count < 3000, "the seeds no longer reach %q", what)
	}
}

// A run is one seed's world, and the faults that it may meet.
type run struct {
	*sim.World
	*judge
	rand    *rand.Rand
	clients []*sim.Node // the nodes that connect
	closing map[*sim.Conn]bool

	streams []*stream
	// bulky says that some messages go in fragments.
	bulky bool

	crashes bool
	quits   bool // a node may end a conn without telling its peer
}

func runSeed(seed uint64, cache *chunkpool.Cache, reached tally) (err error) {
	r := &run{rand: rand.New(rand.NewPCG(seed, 0)), judge: newJudge(reached), closing: map[*sim.Conn]bool{}}
	r.World = sim.NewWorld(r.rand, cache, r.judge)
	defer func() {
		if cause := recover(); cause != nil {
			if !errors.As(asError(cause), new(verdict)) {
				panic(fmt.Sprintf("seed %d: %v", seed, cause))
			}
			err = asError(cause)
		}
	}()
	if r.populate(); len(r.clients) == len(r.Nodes) && !r.Nodes[0].Config.Policy(0).Lossy && r.oneIn(3) {
		r.race()
	}
	for range 50 + r.rand.IntN(400) {
		r.disturb()
	}
	if !r.Nodes[0].Config.AsCeph && r.oneIn(3) {
		r.recover(wire.Depth(1 + r.rand.IntN(int(wire.Depths))))
	}
	r.recover(0)
	r.calm = false
	r.Close()
	r.checkNothingLost()
	r.checkAllRoomIsBack()
	return nil
}

func asError(cause any) error {
	err, _ := cause.(error)
	return err
}

func (r *run) oneIn(n int) bool { return r.rand.IntN(n) == 0 }

func (r *run) populate() {
	secure, compressed, likeCeph, lossy := r.oneIn(5), r.oneIn(6), r.oneIn(6), r.oneIn(5)
	served, renews := r.oneIn(4), r.oneIn(6) && !likeCeph
	if r.bulky = r.oneIn(4); r.bulky {
		r.SocketSize = 10_000 << r.rand.IntN(5)
	}
	r.corrupts, r.crashes = r.oneIn(3), r.oneIn(2)
	// Damage to a first handshake can look like a refusal, and in Ceph's
	// dialect a cut in a race can look like a restart.
	r.quits = r.crashes || r.corrupts && secure
	r.calm = !r.quits && !lossy && !likeCeph

	for i := range 2 + r.rand.IntN(2) {
		policy := proto.Policy{Lossy: lossy, Standby: !served || i == 0, Server: served && i == 0}
		n := r.AddNode(string(rune('a'+i)), policy)
		c := &n.Config
		if !policy.Server {
			r.clients = append(r.clients, n)
		}
		c.AsCeph, n.Direct, n.WriteCopies = likeCeph, r.oneIn(8), r.oneIn(2)
		if renews {
			c.MaxAuthAge = 40 * time.Millisecond << r.rand.IntN(10)
		}
		if r.oneIn(4) {
			c.MaxAnswers = r.rand.IntN(3)
		}
		if r.oneIn(3) {
			n.Ledger = room.NewLedger(room.Load{Bytes: r.rand.IntN(2 * largest), Messages: r.rand.IntN(100)}, &room.Overdraft{Limit: r.rand.IntN(largest)})
		}
		if secure {
			c.Methods[0].Modes = []wire.Mode{wire.ModeSecure}
		}
		if compressed {
			c.Compressors, c.CompressMin = []proto.Compressor{{Method: 1, Codec: runLength{}}}, 100
		}
		if r.oneIn(2) {
			n.Window = room.Load{Bytes: 1 + r.rand.IntN(4000), Messages: 1 + r.rand.IntN(8)}
		}
		if c.Expiry = 100 * time.Hour; r.crashes && r.oneIn(3) {
			c.Expiry = time.Minute
		}
	}
}

// race has two peers dial each other at once, with no faults. Timers would get
// them through in the end whatever the rule for races said, so the clock stands
// still: the rule alone must leave one socket, which delivers both messages.
func (r *run) race() {
	a, b := r.Nodes[0], r.Nodes[1]
	a.Connect(b).Queue(r.newMessage(a.Connect(b), wire.Header{}, nil, 10))
	b.Connect(a).Queue(r.newMessage(b.Connect(a), wire.Header{}, nil, 10))
	for slices.ContainsFunc(r.Ends, (*sim.End).Pending) {
		r.carry()
	}
	r.require(len(r.Ends) == 2 && r.messages[0].delivered && r.messages[1].delivered,
		"a race ended with %d sockets' ends open, or a message undelivered", len(r.Ends))
}

func pick[T any](r *run, from []T) (item T, ok bool) {
	if len(from) == 0 {
		return item, false
	}
	return from[r.rand.IntN(len(from))], true
}

// disturb makes one thing happen.
func (r *run) disturb() {
	node, _ := pick(r, r.Nodes)
	conn, hasConn := pick(r, node.Conns)
	end, hasEnd := pick(r, r.Ends)
	hasEnd = hasEnd && end.Peer() != nil

	switch roll := r.rand.IntN(1000); {
	case roll < 660:
		r.carry()
	case roll < 690:
		r.takeBack()
	case roll < 740:
		from, _ := pick(r, r.clients)
		if from != node && !from.Down {
			r.send(from.Connect(node))
		}
	case roll < 850 && hasConn:
		r.send(conn)
	case roll < 900 && hasConn:
		conn.Calling = r.oneIn(4)
		conn.Release(func(sim.Held) bool { return r.oneIn(2) })
	case roll < 950:
		limit, _ := pick(r, []time.Duration{time.Millisecond, 30 * time.Millisecond, 20 * time.Second})
		r.Advance(limit)
	case roll < 975 && hasEnd:
		for _, e := range []*sim.End{end, end.Peer()} {
			e.Cut(r.rand.IntN(2*len(e.Inbound)+1), !r.oneIn(4))
		}
	case roll < 982 && hasEnd && r.corrupts && len(end.Inbound) > 0:
		end.Inbound[r.rand.IntN(len(end.Inbound))] ^= 1 << r.rand.IntN(8)
	case !r.crashes:
	case roll < 986:
		node.Kill()
		node.Down = r.oneIn(3)
	case roll < 989 && hasConn:
		conn.End(sim.ErrKilled)
	case roll < 992 && hasConn:
		r.closing[conn] = true
		conn.Session.Drain()
		conn.Settle()
	default:
		node.Down = false
	}
}

// carry moves bytes on one socket, split anywhere. It favours the newest
// sockets, so that what is on the others goes stale.
func (r *run) carry() {
	pending := slices.DeleteFunc(slices.Clone(r.Ends), func(e *sim.End) bool { return !e.Pending() })
	if len(pending) > 1 && r.oneIn(2) {
		pending = pending[len(pending)/2:]
	}
	if end, ok := pick(r, pending); !ok {
		r.Advance(30 * time.Millisecond)
	} else if r.oneIn(4) {
		end.Step(1 + r.rand.IntN(1+len(end.Inbound)))
	} else {
		end.Step(len(end.Inbound))
	}
}

// recover stops the faults, and gives two minutes for everything to get through. If a depth is given,
// the applications keep what they hold at shallower ones, and all that is deeper must get through still.
func (r *run) recover(depth wire.Depth) {
	logf("faults stop, and depths from %d are released", depth)
	for _, n := range r.Nodes {
		n.Down = false
	}
	end := r.Now + 2*time.Minute
	if c := &r.Nodes[0].Config; c.AsCeph && c.Policy(0).Lossy {
		end += 15 * time.Minute // A silent daemon may only be throttling us, and has Ceph's own limit.
	}
	for ; ; r.Advance(time.Minute) {
		r.callOnServer()
		for steps := 0; r.flow(depth); steps++ {
			r.require(steps < 10_000, "the network never falls quiet")
		}
		stuck := r.stuck(depth)
		if stuck == "" {
			return
		}
		r.require(r.Now < end, "%s", stuck)
	}
}

// callOnServer brings back the clients that have crashed or given up. A server
// would keep its messages for them until its sessions expired.
func (r *run) callOnServer() {
	if server := r.Nodes[0]; r.quits && !slices.Contains(r.clients, server) {
		for _, n := range r.clients {
			n.Connect(server)
		}
	}
}

func (r *run) flow(depth wire.Depth) (moved bool) {
	for _, n := range r.Nodes {
		for _, c := range slices.Clone(n.Conns) {
			moved = c.Release(func(held sim.Held) bool { return held.Level.Depth() >= depth }) || moved
		}
	}
	for _, e := range slices.Clone(r.Ends) {
		if e.Pending() {
			e.Step(len(e.Inbound))
			moved = true
		}
	}
	return moved
}

// stuck describes something that recover is still waiting for.
func (r *run) stuck(depth wire.Depth) string {
	for _, m := range r.messages {
		if kind, s := m.header.Kind, m.era.conn.Session; !m.settled && (m.depth() >= depth || kind.InCall()) && (!kind.IsSignal() || s.State() == proto.Open) {
			return fmt.Sprintf("message %d made no progress once the faults stopped; its session is in state %v", m.id, s.State())
		}
	}
	for i, e := range r.Ends {
		for _, other := range r.Ends[:i] {
			if e.Node == other.Node && e.To == other.To && r.calm {
				return fmt.Sprintf("%s has sockets %d and %d to %s", e.Node.Name, other.Socket, e.Socket, e.To.Name)
			}
		}
	}
	return ""
}

func (r *run) checkAllRoomIsBack() {
	for _, n := range r.Nodes {
		for level, budget := range n.Ledger {
			r.require(budget.Used().IsZero(), "%s has lost %+v of its room at level %d", n.Name, budget.Used(), level)
		}
	}
}

// runLength is a compression format: the size, then pairs of count and byte.
type runLength struct{}

func (runLength) Compress(dst, src []byte) []byte {
	dst = binary.LittleEndian.AppendUint32(dst, uint32(len(src)))
	for n := 0; len(src) > 0; src = src[n:] {
		for n = 1; n < min(len(src), 255) && src[n] == src[0]; {
			n++
		}
		dst = append(dst, byte(n), src[0])
	}
	return dst
}

func (runLength) ExpandedLen(src []byte) (int, error) {
	return int(binary.LittleEndian.Uint32(src)), nil
}

func (runLength) Expand(dst, src []byte) error {
	for src = src[4:]; len(src) > 0; src = src[2:] {
		for i := range src[0] {
			dst[i] = src[1]
		}
		dst = dst[src[0]:]
	}
	return nil
}
