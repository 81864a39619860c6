package peers_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/msgrtest"
	"github.com/asyncmsgr/asyncmsgr/msgr/peers"
)

const (
	ms   = time.Millisecond
	kib  = 1 << 10
	mib  = 1 << 20
	hung = 1000 * time.Hour
)

// policies has the client's and the daemons'.
type policies struct{ client, daemon msgr.Policy }

var (
	lossy       = policies{}
	everyPolicy = []policies{
		lossy, {msgr.LosslessClient, msgr.StatefulServer}, {msgr.LosslessPeer, msgr.LosslessPeer}, {msgr.StatefulServer, msgr.StatefulServer},
	}
)

// A cluster is some daemons, and a client whose set has them all.
type cluster struct {
	tb       testing.TB
	stack    msgr.Stack
	policies policies
	daemons  []*daemon
	ids      []string
	client   *msgr.Messenger
	*peers.Set

	mu     sync.Mutex
	missed []peers.Missed
}

// A daemon answers each call with its Data, and with the daemon's id in Front.
type daemon struct {
	cluster   *cluster
	id, addr  string
	messenger *msgr.Messenger
	faulty    *msgrtest.Faulty

	// takes is how long each call takes, and instead, unless it is nil, handles it after that.
	takes   atomic.Int64
	instead atomic.Pointer[msgr.DispatcherFunc]

	begun, cancelled, served atomic.Int64
}

// simulate runs a test on virtual time, with daemons that take a millisecond.
func simulate(t *testing.T, daemons int, p policies, test func(*testing.T, *cluster)) {
	synctest.Test(t, func(t *testing.T) {
		c := startCluster(t, msgrtest.NewMemory(), daemons, p)
		c.allTake(ms)
		test(t, c)
	})
}

func withEveryPolicy(t *testing.T, daemons int, test func(*testing.T, *cluster)) {
	for _, p := range everyPolicy {
		t.Run(p.client.String(), func(t *testing.T) { simulate(t, daemons, p, test) })
	}
}

func startCluster(tb testing.TB, stack msgr.Stack, daemons int, p policies) *cluster {
	c := &cluster{tb: tb, stack: stack, policies: p}
	for range daemons {
		c.addDaemon()
	}
	c.client = start(tb, stack, msgr.Config{Policy: p.client, Loops: 2})
	if p.client == p.daemon && p != lossy { // They share their conns.
		listen(tb, c.client, "127.0.0.1:0")
	}
	c.configure(peers.Config{})
	return c
}

// start starts a messenger whose pool must be empty when the test ends.
func start(tb testing.TB, stack msgr.Stack, config msgr.Config) *msgr.Messenger {
	pool, err := chunkpool.New(chunkpool.Config{Debug: true})
	require.NoError(tb, err)
	config.Pool, config.Logger = pool, zerolog.Nop()
	m, err := msgr.New(stack, config)
	require.NoError(tb, err)
	tb.Cleanup(func() {
		assert.NoError(tb, m.Close())
		for giveUp := time.Now().Add(testenv.Patience); pool.Stats().InUseBytes > 0 && time.Now().Before(giveUp); {
			time.Sleep(ms) // A set may still be freeing its copies.
		}
		assert.NoError(tb, pool.Close())
	})
	return m
}

func listen(tb testing.TB, m *msgr.Messenger, addr string) string {
	bound, err := m.Listen(addr)
	require.NoError(tb, err)
	return bound.String()
}

func (c *cluster) addDaemon() *daemon {
	d := &daemon{cluster: c, id: fmt.Sprint("osd.", len(c.daemons)), addr: "127.0.0.1:0"}
	if msgr.InProcess(c.stack) {
		d.addr = fmt.Sprint("127.0.0.1:", 6800+len(c.daemons))
	}
	d.start()
	c.daemons, c.ids = append(c.daemons, d), append(c.ids, d.id)
	return d
}

// configure gives the client a new set.
func (c *cluster) configure(config peers.Config) {
	if config.OnMissed == nil {
		config.OnMissed = func(m peers.Missed) {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.missed = append(c.missed, m)
		}
	}
	c.Set = peers.New(c.client, config)
	c.Update(membersOf(c.daemons...))
}

func membersOf(daemons ...*daemon) map[string]peers.Peer {
	members := map[string]peers.Peer{}
	for _, d := range daemons {
		members[d.id] = peers.Peer{Addr: d.addr}
	}
	return members
}

// takeMissed waits for the stragglers, and returns what has been reported since the last time.
func (c *cluster) takeMissed() (missed []peers.Missed) {
	require.NoError(c.tb, c.Wait(patient(c.tb)))
	c.mu.Lock()
	defer c.mu.Unlock()
	missed, c.missed = c.missed, nil
	return missed
}

// connect calls each daemon once, whatever that answers.
func (c *cluster) connect() {
	for _, id := range c.ids {
		_, err := c.Call(patient(c.tb), id, &msgr.Message{})
		require.NotErrorIs(c.tb, err, msgr.ErrNotRun)
	}
}

func (c *cluster) allTake(d time.Duration) {
	for _, daemon := range c.daemons {
		daemon.take(d)
	}
}

// requests returns how many calls have reached the daemons' messengers.
func (c *cluster) requests() (n int) {
	for _, d := range c.daemons {
		n += int(d.begun.Load()) + int(d.messenger.Stats().Refused)
	}
	return n
}

func (c *cluster) stats(d *daemon) peers.PeerStats {
	all := c.Stats()
	return all[slices.IndexFunc(all, func(p peers.PeerStats) bool { return p.ID == d.id })]
}

// A way is one of a set's ways to make a call.
type way func(c *cluster, ctx context.Context) error

func (c *cluster) any(ctx context.Context) error {
	_, err := c.Any(ctx, c.ids, &msgr.Message{})
	return err
}

func (c *cluster) first(ctx context.Context) error {
	_, err := c.First(ctx, c.ids, 1, same(nil))
	return err
}

func (c *cluster) hedge(ctx context.Context) error {
	_, err := c.Hedge(ctx, c.ids, "read", func(ctx context.Context, _ peers.Peer, conn *msgr.Conn) (*msgr.Message, error) {
		return conn.Call(ctx, &msgr.Message{FailFast: true})
	})
	return err
}

func (c *cluster) quorum(ctx context.Context) error {
	_, err := c.Quorum(ctx, c.ids, len(c.ids)/2+1, same(nil))
	return err
}

func (c *cluster) stream(ctx context.Context) error {
	stream, err := c.OpenStream(ctx, c.ids, &msgr.Message{})
	if err == nil {
		_, err = stream.Finish()
	}
	return err
}

var everyWay = map[string]way{
	"any": (*cluster).any, "first": (*cluster).first, "hedge": (*cluster).hedge, "quorum": (*cluster).quorum, "stream": (*cluster).stream,
}

func same(data []byte) func(int) *msgr.Message {
	request := &msgr.Message{Data: data}
	return func(int) *msgr.Message { return request }
}

// A run is the times of some calls, sorted, and their errors.
type run struct {
	times []time.Duration
	errs  []error
}

func (r run) quantile(q float64) time.Duration { return r.times[int(q*float64(len(r.times)-1))] }

// run has each of some callers make so many calls, one after another.
func (c *cluster) run(call way, callers, calls int, timeout time.Duration) (r run) {
	var mu sync.Mutex
	var running sync.WaitGroup
	for range callers {
		running.Go(func() {
			for range calls {
				ctx, cancel := context.WithTimeout(c.tb.Context(), timeout)
				began := time.Now()
				err := call(c, ctx)
				cancel()
				mu.Lock()
				if r.times = append(r.times, time.Since(began)); err != nil {
					r.errs = append(r.errs, err)
				}
				mu.Unlock()
			}
		})
	}
	running.Wait()
	slices.Sort(r.times)
	return r
}

// mustRun is run for calls that must all succeed.
func (c *cluster) mustRun(call way, callers, calls int) run {
	c.tb.Helper()
	r := c.run(call, callers, calls, testenv.Patience)
	require.Empty(c.tb, r.errs)
	return r
}

func (d *daemon) start() {
	c, stack := d.cluster, d.cluster.stack
	if msgr.InProcess(stack) {
		d.faulty = msgrtest.NewFaulty(stack, msgrtest.Plan{})
		stack = d.faulty
	}
	d.messenger = start(c.tb, stack, msgr.Config{Policy: c.policies.daemon, Loops: 1, Dispatcher: msgr.Concurrent(64, d)})
	d.addr = listen(c.tb, d.messenger, d.addr)
}

func (d *daemon) kill() { require.NoError(d.cluster.tb, d.messenger.Close()) }

func (d *daemon) take(duration time.Duration) { d.takes.Store(int64(duration)) }

func (d *daemon) handle(f msgr.DispatcherFunc) { d.instead.Store(&f) }

func (d *daemon) fail(err error) {
	d.handle(func(context.Context, *msgr.Message) error { return err })
}

func (d *daemon) Dispatch(ctx context.Context, m *msgr.Message) error {
	d.begun.Add(1)
	m.Stream()
	if err := sleep(ctx, time.Duration(d.takes.Load())); err != nil {
		d.cancelled.Add(1)
		return err
	}
	if instead := d.instead.Load(); instead != nil {
		return (*instead)(ctx, m)
	}
	return d.answer(ctx, m)
}

func (d *daemon) answer(ctx context.Context, m *msgr.Message) error {
	d.served.Add(1)
	return m.Reply(ctx, &msgr.Message{Front: []byte(d.id), Data: m.Data})
}

func sleep(ctx context.Context, d time.Duration) error {
	if d == 0 {
		return nil
	}
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func patient(tb testing.TB) context.Context { return within(tb, testenv.Patience) }

func within(tb testing.TB, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(tb.Context(), d)
	tb.Cleanup(cancel)
	return ctx
}

func count(replies []*msgr.Message) (n int) {
	for _, reply := range replies {
		if reply != nil {
			n++
		}
	}
	return n
}
