package multipath_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/internal/testproxy"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath"
)

const (
	kib = 1 << 10
	mib = 1 << 20

	anyPort = "127.0.0.1:0"
)

// A node is a messenger on a multipath stack.
type node struct {
	*msgr.Messenger
	*multipath.Network
	tb     testing.TB
	events chan multipath.Event
}

func startNode(tb testing.TB, stack multipath.Stack, config msgr.Config) *node {
	n := &node{tb: tb, events: make(chan multipath.Event, 4096)}
	stack.OnEvent = func(e multipath.Event) { n.events <- e }
	if stack.MaxOutage == 0 {
		stack.MaxOutage = testenv.Patience
	}
	n.Messenger = startMessenger(tb, stack, config)
	var ok bool
	n.Network, ok = multipath.Find(n.Messenger.Network())
	require.True(tb, ok)
	return n
}

// startMessenger starts a messenger whose pool must be empty when the test ends.
func startMessenger(tb testing.TB, stack msgr.Stack, config msgr.Config) *msgr.Messenger {
	pool, err := chunkpool.New(chunkpool.Config{})
	require.NoError(tb, err)
	config.Pool = pool
	config.Insecure = true
	m, err := msgr.New(stack, config)
	require.NoError(tb, err)
	tb.Cleanup(func() {
		m.MarkDownAll() // The proxies have closed, so Close could deliver nothing.
		assert.NoError(tb, m.Close())
		assert.NoError(tb, pool.Close())
	})
	return m
}

func (n *node) listen(addr string) string {
	bound, err := n.Messenger.Listen(addr)
	require.NoError(n.tb, err)
	return bound.String()
}

// await skips events until a path reaches one of the states.
func (n *node) await(path multipath.Path, states ...multipath.State) multipath.Event {
	n.tb.Helper()
	for {
		if e := testenv.Receive(n.tb, n.events); e.Path.Addr == path.Addr && slices.Contains(states, e.State) {
			return e
		}
	}
}

// socket describes the node's newest socket.
func (n *node) socket() (stats multipath.SocketStats) {
	if all := n.Network.Stats(); len(all) > 0 {
		stats = all[len(all)-1]
	}
	return stats
}

func eventually(tb testing.TB, what string, condition func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(testenv.Patience); !condition(); time.Sleep(2 * time.Millisecond) {
		require.True(tb, time.Now().Before(deadline), "waited in vain until %s", what)
	}
}

func patient(tb testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(tb.Context(), testenv.Patience)
	tb.Cleanup(cancel)
	return ctx
}

// A rig is a client and a server with one conn between them, lossy unless the
// options say otherwise, on which the server checks every message.
type rig struct {
	tb             testing.TB
	client, server *node
	peer           string
	paths          []multipath.Path
	proxies        []*testproxy.Proxy
	conn           *msgr.Conn

	payload  []byte
	credits  chan struct{}
	received atomic.Uint64
	answered atomic.Uint64
	last     time.Time    // when a message last arrived
	maxPause atomic.Int64 // the longest wait for one
}

type options struct {
	client, server multipath.Stack
	lossless       bool
}

func newRig(tb testing.TB, o options) *rig {
	r := &rig{tb: tb, payload: make([]byte, 4*mib+256), credits: make(chan struct{}, 1024)}
	_, _ = rand.NewChaCha8([32]byte{}).Read(r.payload)
	server := msgr.Config{Loops: 2, Dispatcher: msgr.Fast(msgr.DispatcherFunc(r.serve)), Policy: msgr.StatelessServer}
	client := msgr.Config{Loops: 1, Dispatcher: msgr.Fast(msgr.DispatcherFunc(r.tally))}
	if o.lossless {
		server.Policy, client.Policy = msgr.StatefulServer, msgr.LosslessClient
	}
	r.server, r.client = startNode(tb, o.server, server), startNode(tb, o.client, client)
	return r
}

// proxied returns a rig that is connected through one proxy for each config.
func proxied(tb testing.TB, o options, configs ...testproxy.Config) *rig {
	r := newRig(tb, o)
	var paths []multipath.Path
	for _, config := range configs {
		paths = append(paths, r.addProxy(config))
	}
	r.connect(paths...)
	return r
}

// addProxy returns a path, through a new proxy, to a new listener.
func (r *rig) addProxy(config testproxy.Config) multipath.Path {
	proxy := testproxy.Start(r.tb, r.server.listen(anyPort), config)
	r.proxies = append(r.proxies, proxy)
	return multipath.Path{Stack: "tcp", Addr: proxy.Addr().String()}
}

// dial gives the client its paths, and starts to connect.
func (r *rig) dial(paths ...multipath.Path) {
	r.peer, r.paths = paths[0].Addr, paths
	for _, path := range paths[1:] {
		require.NoError(r.tb, r.client.AddPath(r.peer, path))
	}
	var err error
	r.conn, err = r.client.Connect(r.peer)
	require.NoError(r.tb, err)
}

// connect is dial that waits until every path has been measured.
func (r *rig) connect(paths ...multipath.Path) {
	r.dial(paths...)
	require.NoError(r.tb, r.conn.Ready(patient(r.tb)))
	eventually(r.tb, "every path is measured", func() bool {
		return !slices.ContainsFunc(r.client.socket().Paths, func(p multipath.PathStats) bool { return p.Latency == 0 })
	})
}

func (r *rig) serve(ctx context.Context, m *msgr.Message) error {
	want := r.received.Load()
	assert.Equal(r.tb, want, binary.LittleEndian.Uint64(m.Front), "a message was lost, repeated or reordered")
	assert.True(r.tb, bytes.Equal(r.payload[want%256:][:len(m.Data)], m.Data), "message %d is damaged", want)
	now := time.Now()
	if want > 0 {
		r.maxPause.Store(max(r.maxPause.Load(), int64(now.Sub(r.last))))
	}
	r.last = now
	r.received.Add(1)
	return m.Reply(ctx, &msgr.Message{Front: m.Front})
}

func (r *rig) tally(_ context.Context, m *msgr.Message) error {
	assert.Equal(r.tb, r.answered.Add(1)-1, binary.LittleEndian.Uint64(m.Front), "a reply was lost, repeated or reordered")
	r.credits <- struct{}{}
	return nil
}

// load sends numbered messages, of each size in turn, until the function that it
// returns is called. That waits for the last reply.
func (r *rig) load(window int, sizes ...int) (finish func()) {
	for range window {
		r.credits <- struct{}{}
	}
	ctx, stop := context.WithCancel(r.tb.Context())
	var sender sync.WaitGroup
	var sent uint64
	sender.Go(func() {
		for ; ; sent++ {
			select {
			case <-ctx.Done():
				return
			case <-r.credits:
			}
			data := chunkpool.Lend(r.payload[sent%256:][:sizes[sent%uint64(len(sizes))]], nil)
			err := r.conn.Send(ctx, &msgr.Message{Front: binary.LittleEndian.AppendUint64(nil, sent), Bufs: []chunkpool.Buf{data}})
			if data.Release(); err != nil {
				return
			}
		}
	})
	r.tb.Cleanup(sender.Wait)
	return func() {
		stop()
		sender.Wait()
		eventually(r.tb, "every message is answered", func() bool { return r.answered.Load() == sent || r.conn.Err() != nil })
		require.NoError(r.tb, r.conn.Err())
	}
}

// progress waits for n more replies.
func (r *rig) progress(n uint64) {
	r.tb.Helper()
	goal := r.answered.Load() + n
	eventually(r.tb, "traffic flows", func() bool { return r.answered.Load() >= goal || r.conn.Err() != nil })
	require.NoError(r.tb, r.conn.Err())
}

// share runs fn, and returns the fraction of the client's bytes that path i
// carried meanwhile, both ways.
func (r *rig) share(i int, fn func()) float64 {
	carried := func() (on, all uint64) {
		for j, p := range r.client.socket().Paths {
			if all += p.SentBytes + p.ReceivedBytes; j == i {
				on = p.SentBytes + p.ReceivedBytes
			}
		}
		return on, all
	}
	onBefore, allBefore := carried()
	fn()
	on, all := carried()
	return float64(on-onBefore) / float64(all-allBefore)
}

// awaitShare waits for a run of messages of which path i carries over a fraction.
func (r *rig) awaitShare(i int, fraction float64) {
	r.tb.Helper()
	eventually(r.tb, "the path carries its share", func() bool { return r.share(i, func() { r.progress(20) }) > fraction })
}
