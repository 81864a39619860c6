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

	listener, err := m.network.Listen(addr, func(s ConnectedSocket) { m.workers[s.Loop()].handshakes.accept(s) })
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
		errs = append(errs, w.loop.Do(w.handshakes.dropAll))
	}
	m.running.Wait()
	m.stopErr = errors.Join(append(errs, m.network.Close())...)
	m.free()
}
