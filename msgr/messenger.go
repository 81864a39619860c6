package msgr

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// trimInterval is how often the messenger's own pool gives back idle memory.
const trimInterval = 10 * time.Second

// A Messenger sends and receives messages over one stack.
type Messenger struct {
	config   Config
	protocol *proto.Config
	epoch    time.Time
	pool     *chunkpool.Pool
	loops    *eventloop.Group
	workers  map[*eventloop.Loop]*worker
	network  Network
	log      zerolog.Logger
	logLevel levelHook

	// clientNonce names us to peers for as long as we do not listen.
	clientNonce wire.Nonce

	sendBudget, reserveBudget, receiveBudget budget

	// running counts the conns, sockets and goroutines that Close waits for.
	running  sync.WaitGroup
	stopping atomic.Bool // written under mu
	stopped  chan struct{}
	stopOnce sync.Once
	stopErr  error

	mu        sync.Mutex
	listeners []ServerSocket
	table
}

// New starts a messenger on the given stack.
func New(stack Stack, config Config) (_ *Messenger, err error) {
	if stack == nil {
		return nil, errors.New("msgr: New needs a stack, such as tcp.Stack{}")
	}
	m := &Messenger{
		epoch: time.Now(), pool: config.Pool, stopped: make(chan struct{}),
		workers: map[*eventloop.Loop]*worker{}, clientNonce: wire.Nonce(random() | 1), table: newTable(),
	}
	defer func() {
		if err != nil {
			m.free()
		}
	}()
	m.config.Pool = config.Pool
	if m.pool == nil {
		if m.pool, err = chunkpool.New(chunkpool.Config{}); err != nil {
			return nil, err
		}
	}
	if m.config, err = config.withDefaults(m.pool.Stats().MaxBytes); err != nil {
		return nil, err
	}
	m.protocol = protocolConfig(&m.config)
	m.sendBudget.limit, m.reserveBudget.limit, m.receiveBudget.limit = m.config.Send, m.config.Send, m.config.Receive
	m.startLog()
	if m.loops, err = eventloop.NewGroup(m.config.Loops, m.config.Loop); err != nil {
		return nil, err
	}
	for _, loop := range m.loops.Loops() {
		m.workers[loop] = newWorker(m, loop)
	}
	if m.network, err = stack.Open(Host{Loops: m.loops, Pool: m.pool, Logger: m.log}); err != nil {
		return nil, fmt.Errorf("msgr: open the stack: %w", err)
	}
	if config.Pool == nil {
		m.keepTrimming()
	}
	return m, nil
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

// spawn runs fn on a goroutine that Close waits for, unless it is too late.
func (m *Messenger) spawn(fn func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.stopping.Load() {
		m.running.Go(fn)
	}
}

// Name returns what the messenger calls itself.
func (m *Messenger) Name() Name { return m.config.Name }

// Pool returns the pool that the messenger draws on. A payload built in its
// buffers is sent with no copy.
func (m *Messenger) Pool() *chunkpool.Pool { return m.pool }

// Network returns the open stack, for its own counters and controls.
func (m *Messenger) Network() Network { return m.network }

// Listen accepts conns on addr, as a rule "host:port", and returns the address
// that it bound. Port 0 picks a free one. It may be called more than once; the
// first address is the one that the messenger gives to the peers that it dials,
// so listen before connecting.
func (m *Messenger) Listen(addr string) (netip.AddrPort, error) {
	m.mu.Lock()
	if m.stopping.Load() {
		m.mu.Unlock()
		return netip.AddrPort{}, errMessengerClosed
	}
	m.running.Add(1)
	m.mu.Unlock()
	defer m.running.Done()

	listener, err := m.network.Listen(addr, func(s ConnectedSocket) { m.workers[s.Loop()].accept(s) })
	if err != nil {
		return netip.AddrPort{}, fmt.Errorf("msgr: listen on %q: %w", addr, err)
	}
	m.mu.Lock()
	late := m.stopping.Load()
	if !late {
		m.listeners = append(m.listeners, listener)
	}
	m.mu.Unlock()
	if late {
		return netip.AddrPort{}, errors.Join(errMessengerClosed, listener.Close())
	}
	m.log.Info().Stringer("addr", listener.Addr()).Msg("listening")
	return listener.Addr(), nil
}

// Addrs returns the addresses that the messenger listens on.
func (m *Messenger) Addrs() []netip.AddrPort {
	m.mu.Lock()
	defer m.mu.Unlock()
	addrs := make([]netip.AddrPort, len(m.listeners))
	for i, listener := range m.listeners {
		addrs[i] = listener.Addr()
	}
	return addrs
}

// acceptedEnds names the ends of an accepted socket.
func (m *Messenger) acceptedEnds(info SocketInfo) proto.Ends {
	own := info.Local
	if m.config.Advertise.IsValid() {
		own = m.config.Advertise
	}
	return proto.Ends{
		Remote: onWire(info.Remote),
		Own:    wire.Addr{Type: wire.AddrMsgr2, Nonce: wire.Nonce(m.config.Nonce), Endpoint: onWire(own)},
	}
}

// dialledEnds names the ends of a dialled socket. A conn with a nonce of its own
// passes for a client that does not listen.
func (m *Messenger) dialledEnds(info SocketInfo, nonce wire.Nonce) proto.Ends {
	addrs := m.Addrs()
	if len(addrs) == 0 || nonce != m.clientNonce {
		own := wire.Addr{Type: wire.AddrAny, Nonce: nonce, Endpoint: onWire(netip.AddrPortFrom(info.Local.Addr(), 0))}
		return proto.Ends{Remote: onWire(info.Remote), Own: own}
	}
	if addrs[0].Addr().IsUnspecified() {
		addrs[0] = netip.AddrPortFrom(info.Local.Addr(), addrs[0].Port())
	}
	info.Local = addrs[0]
	return m.acceptedEnds(info)
}

// MarkDownAll marks down every conn, and returns them, so that each can be
// waited for.
func (m *Messenger) MarkDownAll() []*Conn {
	conns := m.Conns()
	for _, c := range conns {
		c.MarkDown()
	}
	return conns
}

// Shutdown closes every conn in good order, as [Conn.Close] does, and then the
// messenger. When ctx ends it gives up on what is left. It returns an error for
// each conn that may not have delivered everything.
func (m *Messenger) Shutdown(ctx context.Context) error {
	if caller() != application {
		return errors.New("msgr: Shutdown waits for dispatchers, so call it from another goroutine")
	}
	m.mu.Lock()
	m.draining = true
	m.mu.Unlock()
	conns := m.Conns()
	for _, c := range conns {
		c.startClose()
	}
	var errs []error
	for _, c := range conns {
		errs = append(errs, c.Close(ctx))
		_ = c.Wait(ctx) // Close, below, reports what has not been dispatched by then.
	}
	return errors.Join(append(errs, m.Close())...)
}

// Close ends every conn at once, as [Conn.MarkDown] does, and returns when the
// messenger has no goroutine, descriptor or chunk left. So it waits for running
// dispatchers, whose context it cancels; called from one, it only starts the
// work. Messages that the application still holds stay valid until released.
func (m *Messenger) Close() error {
	m.stopOnce.Do(func() { go m.stop() })
	if caller() != application {
		return nil
	}
	<-m.stopped
	return m.stopErr
}

func (m *Messenger) stop() {
	defer close(m.stopped)
	m.mu.Lock()
	m.stopping.Store(true)
	listeners := m.listeners
	m.listeners = nil
	m.mu.Unlock()

	var errs []error
	for _, listener := range listeners {
		errs = append(errs, listener.Close())
	}
	for _, c := range m.undone() {
		c.markDown(errMessengerClosed)
	}
	for _, w := range m.workers {
		errs = append(errs, w.loop.Do(w.dropHandshakes))
	}
	m.running.Wait()
	m.stopErr = errors.Join(append(errs, m.network.Close())...)
	m.free()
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
