package msgr

import (
	"errors"
	"fmt"
	"time"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/insight"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/outbox"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// trimInterval is how often the messenger's own pool gives back idle memory.
const trimInterval = 10 * time.Second

// New starts a messenger on the given stack.
func New(stack Stack, config Config) (_ *Messenger, err error) {
	if stack == nil {
		return nil, errors.New("msgr: New needs a stack, such as tcp.Stack{}")
	}
	m := &Messenger{
		epoch: time.Now(), pool: config.Pool,
		workers: map[*eventloop.Loop]*worker{}, clientNonce: wire.Nonce(random() | 1), table: newTable(),
	}
	defer func() {
		if err != nil {
			m.free()
		}
	}()
	m.config.Pool = config.Pool
	if m.pool == nil {
		if m.pool, err = chunkpool.New(chunkpool.Config{MaxBytes: defaultPoolBytes(), Debug: InProcess(stack)}); err != nil {
			return nil, err
		}
	}
	if m.config, err = config.withDefaults(m.pool.Stats().MaxBytes); err != nil {
		return nil, err
	}
	m.loopbackOnly = len(config.Auth) == 0 && !config.Insecure && !InProcess(stack)

	if len(config.Auth) > 0 {
		if err := m.pool.KeepPrivate(); err != nil {
			return nil, fmt.Errorf("msgr: with Config.Auth, Config.Pool cannot be one that a messenger with none has used on shared memory: %w", err)
		}
	}
	m.backoff.Least, m.backoff.Most = m.config.MinBackoff, m.config.MaxBackoff
	m.overdraft = &room.Overdraft{Limit: overdraftFactor * max(m.config.Send.Bytes, m.config.Receive.Bytes)}
	m.protocol = protocolConfig(&m.config, m.overdraft)
	// Peers are told of this limit, so that their Send refuses what could never fit here.
	m.protocol.MaxMessage = min(m.protocol.MaxMessage, m.pool.Largest())
	m.sendRoom = outbox.NewLedger(room.Load(m.config.Send), m.overdraft)
	m.streamRoom = room.NewBudget(room.Load{Bytes: m.config.Receive.Bytes, Messages: room.MaxMessages}, m.overdraft)
	m.startMeasuring()
	m.wrapCalls()
	m.spareCalls.New = func() any { return &call{} }
	m.log = insight.NewLog(m.config.Logger)
	if !NeedsDescriptors(stack) {
		m.config.Loop.Portable = true
	}
	if m.loops, err = eventloop.NewGroup(m.config.Loops, m.config.Loop); err != nil {
		return nil, err
	}
	for _, loop := range m.loops.Loops() {
		m.workers[loop] = newWorker(m, loop)
	}
	m.sorter = newSorter(m)
	if m.network, err = stack.Open(Host{Loops: m.loops, Pool: m.pool, Logger: m.log.Logger, CheckAddr: m.checkReach, Sorter: m.sorter}); err != nil {
		return nil, fmt.Errorf("msgr: open the stack: %w", err)
	}
	if config.Pool == nil {
		m.keepTrimming()
	}
	return m, nil
}

// NeedsDescriptors reports whether a stack needs loops that can watch descriptors.
// It does, unless it has a method NeedsDescriptors() bool that says otherwise. For
// a stack that does not, [New] starts portable loops, which work under
// testing/synctest. A stack that wraps others should pass their answer on.
func NeedsDescriptors(stack Stack) bool {
	s, ok := stack.(interface{ NeedsDescriptors() bool })
	return !ok || s.NeedsDescriptors()
}

func (m *Messenger) keepTrimming() {
	loop := m.loops.Loops()[0]
	var timer *eventloop.Timer
	timer = loop.NewTimer(func() {
		m.spawn(m.pool.Trim) // Giving pages back can take milliseconds.
		timer.Reset(trimInterval)
	})
	loop.Post(func() { timer.Reset(trimInterval) })
}

// free undoes as much of New as has been done.
func (m *Messenger) free() {
	if m.loops != nil {
		m.loops.Close()
	}
	for _, w := range m.workers {
		w.free()
	}
	if m.config.Pool == nil && m.pool != nil {
		_ = m.pool.Close() // What is still in use is the application's, and is freed on release.
	}
}
