package msgr_test

import (
	"context"
	"errors"
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/msgrtest"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

// A node is a listening messenger whose events a test can wait for. Its pool
// poisons freed chunks, and must be empty when the test ends.
type node struct {
	*msgr.Messenger
	t      testing.TB
	addr   string
	events chan msgr.Event
}

func start(t testing.TB, config msgr.Config) *node {
	return startOn(t, tcp.Stack{}, "127.0.0.1:0", config)
}

// startOn starts a node, which does not listen if addr is empty.
func startOn(t testing.TB, stack msgr.Stack, addr string, config msgr.Config) *node {
	t.Helper()
	n := &node{t: t, events: make(chan msgr.Event, 1<<13)}
	if config.Pool == nil {
		// A Debug pool would keep a fast dispatcher off its own paths.
		fast := reflect.TypeOf(config.Dispatcher) == reflect.TypeOf(msgr.Fast(nil))
		config.Pool = newPool(t, chunkpool.Config{Debug: !fast})
	}
	if config.OnEvent == nil {
		config.OnEvent = func(e msgr.Event) { n.events <- e }
	}
	var err error
	n.Messenger, err = msgr.New(stack, config)
	if testenv.Portable() && errors.Is(err, errors.ErrUnsupported) {
		t.Skipf("skipped: %v", err)
	}
	require.NoError(t, err)
	t.Cleanup(func() {
		assertAtMostUndelivered(t, n.Close())
		// A test's own goroutines may still be releasing what they retained.
		for giveUp := time.Now().Add(testenv.Patience); n.Stats().ReceiveQueue.Messages > 0 && !t.Failed() && time.Now().Before(giveUp); {
			time.Sleep(time.Millisecond)
		}
		stats := n.Stats()
		assert.Zero(t, stats.SendQueue, "the send throttle after Close")
		assert.Zero(t, stats.ReceiveQueue, "the receive throttle after Close")
	})
	if addr != "" {
		bound, err := n.Listen(addr)
		require.NoError(t, err)
		n.addr = bound.String()
	}
	return n
}

// assertAtMostUndelivered checks the error of a messenger's Close, where its peers may have gone first.
func assertAtMostUndelivered(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		assert.Regexp(t, `^(.* may not have delivered \d+ one-way messages\n?)+$`, err.Error())
	}
}

func newPool(t testing.TB, config chunkpool.Config) *chunkpool.Pool {
	if config.MaxBytes == 0 && testenv.IsEmulated() {
		config.MaxBytes = 256 << 20 // qemu-user pays for each page of address space.
	}
	pool, err := chunkpool.New(config)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, pool.Close()) })
	return pool
}

func (n *node) connect(addr string) *msgr.Conn {
	n.t.Helper()
	c, err := n.Connect(addr)
	require.NoError(n.t, err)
	return c
}

// await skips events until one of the kind.
func (n *node) await(kind msgr.EventKind) msgr.Event {
	n.t.Helper()
	for {
		if e := testenv.Receive(n.t, n.events); e.Kind == kind {
			return e
		}
	}
}

func patient(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	t.Cleanup(cancel)
	return ctx
}

var echo = msgr.DispatcherFunc(func(ctx context.Context, m *msgr.Message) error { return m.Reply(ctx, m) })

// inbox is a dispatcher that keeps a copy of each message.
type inbox chan *msgr.Message

func newInbox() inbox { return make(inbox, 1<<16) }

func (in inbox) Dispatch(_ context.Context, m *msgr.Message) error {
	in <- clone(m)
	return nil
}

func (in inbox) next(t testing.TB) *msgr.Message {
	t.Helper()
	return testenv.Receive[*msgr.Message](t, in)
}

func clone(m *msgr.Message) *msgr.Message {
	return &msgr.Message{
		Type: m.Type, Version: m.Version, CompatVersion: m.CompatVersion, Priority: m.Priority, TID: m.TID,
		Front: append([]byte(nil), m.Front...), Middle: append([]byte(nil), m.Middle...), Data: append([]byte(nil), m.Data...),
	}
}

// pattern returns n bytes that depend on their place and on the seed.
func pattern(n, seed int) []byte {
	if n == 0 {
		return nil
	}
	b := make([]byte, n)
	for i := range min(n, 4099) {
		b[i] = byte(i*7 + i>>8 + seed)
	}
	for filled := 4099; filled < n; filled *= 2 {
		copy(b[filled:], b[:filled])
	}
	return b
}

// bothWays runs a test with a queued dispatcher and with a fast one.
func bothWays(t *testing.T, test func(t *testing.T, wrap func(msgr.Dispatcher) msgr.Dispatcher)) {
	t.Run("queued", func(t *testing.T) { test(t, func(d msgr.Dispatcher) msgr.Dispatcher { return d }) })
	t.Run("fast", func(t *testing.T) { test(t, msgr.Fast) })
}

// eachStack runs a test on each stack that needs no device.
func eachStack(t *testing.T, test func(t *testing.T, stack msgr.Stack)) {
	t.Run("tcp", func(t *testing.T) { test(t, tcp.Stack{}) })
	t.Run("shm", func(t *testing.T) { test(t, rdma.Stack{Provider: rdma.SHM}) })
	t.Run("multipath", func(t *testing.T) { test(t, multipath.Stack{}) })
}

// inVirtualTime runs a test on the memory stack, with a clock that moves only when all wait.
func inVirtualTime(t *testing.T, test func(t *testing.T, stack msgr.Stack)) {
	synctest.Test(t, func(t *testing.T) { test(t, msgrtest.NewMemory()) })
}

type handler = msgr.DispatcherFunc

var acknowledge = handler(func(ctx context.Context, m *msgr.Message) error { return m.Reply(ctx, &msgr.Message{}) })
