package peers_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/msgrtest"
	"github.com/asyncmsgr/asyncmsgr/msgr/peers"
)

// TestSeedsOfChaos has callers use a set in every way, while daemons die, drain, freeze, hang, fail and lose
// their sockets, and the members change. A seed picks the calls and the faults, but not the order in which
// goroutines run. It checks that:
//
//   - no write runs twice at a daemon, nor at two unless it is a quorum's, nor at all if it is said not to have;
//   - after a quorum, each replica has the write or is reported once, and none is reported for a failed one;
//   - each reply is the right daemon's, to the right request, and there are k of them;
//   - the caller's memory is neither read nor written after return;
//   - no call outlasts its deadline, and no call, straggler, buffer or goroutine is left at the end.
func TestSeedsOfChaos(t *testing.T) {
	seeds, runs := testenv.Rand(t), testenv.Size(12, 2000)
	if testenv.Race() {
		runs /= 3
	}
	for i := range runs {
		seed := seeds.Uint64()
		simulate(t, 5, everyPolicy[i%len(everyPolicy)], func(t *testing.T, c *cluster) { newChaos(t, c, seed).run() })
		if t.Failed() {
			return
		}
	}
}

type chaos struct {
	*cluster
	t    *testing.T
	seed uint64
	// failing makes a daemon's handlers fail, after they have run.
	failing map[*daemon]*atomic.Bool

	mu  sync.Mutex
	ops []*op
}

// An op is one call to the set. Its payload is its serial number, over and over.
type op struct {
	serial uint32
	how    string
	ids    []string
	err    error
	// memory is all that the caller lent, which it has wiped since.
	memory [][]byte
	// The chaos's lock guards these.
	ran, reported map[string]int
}

func newChaos(t *testing.T, c *cluster, seed uint64) *chaos {
	ch := &chaos{cluster: c, t: t, seed: seed, failing: map[*daemon]*atomic.Bool{}}
	c.configure(peers.Config{StragglerBytes: 512 * kib, StragglerTime: 5 * time.Second, OnMissed: func(m peers.Missed) {
		ch.note(m.Request.Front, func(o *op) { o.reported[m.ID]++ })
	}})
	for _, d := range c.daemons {
		failing := new(atomic.Bool)
		ch.failing[d] = failing
		d.handle(func(ctx context.Context, m *msgr.Message) error {
			assert.Equal(t, len(m.Data)/4, bytes.Count(m.Data, m.Front), "a request was read after its memory was wiped")
			if ch.note(m.Front, func(o *op) { o.ran[d.id]++ }); failing.Load() {
				return msgr.CodeUnavailable
			}
			return d.answer(ctx, m)
		})
	}
	return ch
}

func (ch *chaos) note(front []byte, change func(*op)) {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	if serial := int(binary.BigEndian.Uint32(front)); assert.Positive(ch.t, serial, "a request was read after its memory was wiped") {
		change(ch.ops[serial-1])
	}
}

func (ch *chaos) run() {
	var callers, faults sync.WaitGroup
	for stream := range uint64(6) {
		callers.Go(func() {
			random := rand.New(rand.NewPCG(ch.seed, stream))
			for range 40 {
				time.Sleep(time.Duration(random.IntN(200)) * ms)
				ch.call(random)
			}
		})
	}
	calm, stop := context.WithCancel(ch.t.Context())
	for i, d := range ch.daemons {
		faults.Go(func() {
			for random := rand.New(rand.NewPCG(ch.seed, uint64(100+i))); sleep(calm, time.Duration(1+random.IntN(3000))*ms) == nil; {
				ch.trouble(d, random)
			}
		})
	}
	callers.Wait()
	stop()
	faults.Wait()
	require.NoError(ch.t, ch.Wait(patient(ch.t)))
	time.Sleep(time.Minute)
	synctest.Wait()
	ch.check()
}

func (ch *chaos) trouble(d *daemon, random *rand.Rand) {
	lasts := time.Duration(random.ExpFloat64() * float64(time.Second))
	switch random.IntN(9) {
	case 0:
		d.kill()
		time.Sleep(lasts)
		d.start()
	case 1:
		_ = d.messenger.Shutdown(within(ch.t, time.Second)) // It may well give up.
		time.Sleep(lasts)
		d.start()
	case 2:
		d.faulty.Stall()
		time.Sleep(lasts * time.Duration(1+random.IntN(2)*20))
		d.faulty.Resume()
	case 3:
		d.faulty.Cut()
		for _, addr := range ch.client.Addrs() { // Whose turn it is to dial may change.
			_, _ = d.messenger.Reach(within(ch.t, time.Second), addr.String())
		}
	case 4:
		d.faulty.SetPlan(msgrtest.Plan{Seed: random.Uint64(), CutEvery: 100 * kib, Delay: 10 * ms})
		time.Sleep(lasts)
		d.faulty.SetPlan(msgrtest.Plan{})
	case 5, 6:
		d.take([]time.Duration{100 * ms, 20 * time.Second}[random.IntN(2)])
		time.Sleep(lasts)
		d.take(ms)
	case 7:
		ch.failing[d].Store(true)
		time.Sleep(lasts)
		ch.failing[d].Store(false)
	case 8:
		members := ch.members()
		delete(members, d.id)
		ch.Update(members)
		time.Sleep(lasts / 10)
		ch.Update(ch.members())
	}
}

func (ch *chaos) members() map[string]peers.Peer {
	members := map[string]peers.Peer{}
	for i, id := range ch.ids {
		members[id] = peers.Peer{Addr: fmt.Sprint("127.0.0.1:", 6800+i)}
	}
	return members
}

func (ch *chaos) newOp(random *rand.Rand) *op {
	o := &op{how: []string{"call", "any", "stream", "first", "quorum", "quorum"}[random.IntN(6)], ran: map[string]int{}, reported: map[string]int{}}
	for _, i := range random.Perm(len(ch.ids))[:1+random.IntN(len(ch.ids))] {
		o.ids = append(o.ids, ch.ids[i])
	}
	ch.mu.Lock()
	defer ch.mu.Unlock()
	ch.ops = append(ch.ops, o)
	o.serial = uint32(len(ch.ops))
	return o
}

func (ch *chaos) call(random *rand.Rand) {
	o := ch.newOp(random)
	k, timeout := 1+random.IntN(len(o.ids)), []time.Duration{ms, 50 * ms, time.Second, 10 * time.Second}[random.IntN(4)]
	front := binary.BigEndian.AppendUint32(nil, o.serial)
	payload := bytes.Repeat(front, []int{0, 100, 5000, 20000}[random.IntN(4)])
	lend := func(b []byte) []byte {
		o.memory = append(o.memory, bytes.Clone(b))
		return o.memory[len(o.memory)-1]
	}
	request := msgr.Message{Front: lend(front)}
	switch pooled, err := ch.client.Pool().Get(len(payload) + 1); {
	case !assert.NoError(ch.t, err):
	case random.IntN(3) == 0:
		defer pooled.Release()
		request.Bufs = []chunkpool.Buf{pooled.Slice(0, copy(pooled.Bytes(), payload))}
	case random.IntN(2) == 0 && o.how != "stream":
		pooled.Release()
		request.Bufs = []chunkpool.Buf{chunkpool.Lend(lend(payload), nil)}
	default:
		pooled.Release()
		request.Data = lend(payload)
	}
	lands := random.IntN(2) == 0
	each := func(int) *msgr.Message {
		own := request
		if lands {
			own.Into = chunkpool.Lend(lend(make([]byte, len(payload))), nil)
		}
		return &own
	}

	ctx, cancel := context.WithTimeout(ch.t.Context(), timeout)
	began, replies := time.Now(), make([]*msgr.Message, 1)
	switch o.how {
	case "call":
		replies[0], o.err = ch.Call(ctx, o.ids[0], each(0))
	case "any":
		replies[0], o.err = ch.Any(ctx, o.ids, each(0))
	case "stream":
		var stream *msgr.Stream
		if stream, o.err = ch.OpenStream(ctx, o.ids, &request); o.err == nil {
			replies[0], o.err = stream.Finish()
		}
	case "first":
		replies, o.err = ch.First(ctx, o.ids, k, each)
	case "quorum":
		replies, o.err = ch.Quorum(ctx, o.ids, k, each)
	}
	cancel()
	assert.LessOrEqual(ch.t, time.Since(began), timeout, "%s outlasted its deadline", o.how)

	isRound := o.how == "first" || o.how == "quorum"
	if !isRound {
		k = 1
	}
	assert.Equal(ch.t, o.err == nil, count(replies) == k, "%s has %d of %d replies, and the error %v", o.how, count(replies), k, o.err)
	for i, reply := range replies {
		if reply != nil {
			assert.True(ch.t, bytes.Equal(payload, reply.Data), "%s has another request's reply", o.how)
			assert.True(ch.t, !isRound || o.ids[i] == string(reply.Front), "%s has a reply in the wrong place", o.how)
			reply.Release()
		}
	}
	for _, b := range o.memory {
		clear(b)
	}
}

func (ch *chaos) check() {
	t, succeeded := ch.t, 0
	for _, o := range ch.ops {
		about := fmt.Sprintf("%s %d to %v ran at %v, was reported for %v, and has the error %v", o.how, o.serial, o.ids, o.ran, o.reported, o.err)
		for _, id := range o.ids {
			ran, reported := o.ran[id], o.reported[id]
			assert.True(t, o.how == "first" || ran <= 1, about)
			if o.how == "quorum" && o.err == nil {
				assert.True(t, reported <= 1 && ran+reported > 0, about)
			} else {
				assert.Zero(t, reported, about)
			}
		}
		if o.how != "first" { // A read may run anywhere, and a probe of it too.
			assert.True(t, o.how == "quorum" || len(o.ran) <= 1, about)
			assert.True(t, !errors.Is(o.err, msgr.ErrNotRun) || len(o.ran) == 0, about)
		}
		assert.False(t, slices.ContainsFunc(o.memory, func(b []byte) bool { return bytes.Count(b, []byte{0}) < len(b) }), "memory was written late: %s", about)
		if o.err == nil {
			succeeded++
		}
	}
	assert.Greater(t, succeeded, len(ch.ops)/20)

	for _, p := range ch.Stats() {
		assert.Zero(t, p.InFlight+p.Stragglers+p.StragglerBytes, "%+v", p)
	}
	stats := ch.client.Stats()
	assert.Zero(t, stats.Calls)
	assert.Zero(t, stats.ReceiveQueue)
	for _, d := range ch.daemons {
		d.handle(d.answer)
	}
	_, err := ch.Quorum(patient(t), ch.ids, len(ch.ids), same(nil))
	assert.NoError(t, err, "every daemon is well again")
}
