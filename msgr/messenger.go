package msgr

import (
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/insight"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/outbox"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/sorter"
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
	sorter   *sorter.Sorter
	log      *insight.Log
	faults   insight.Faults[fault]
	// loopbackOnly says that the Config has no word on security.
	loopbackOnly bool

	// clientNonce names us to peers for as long as we do not listen.
	clientNonce wire.Nonce

	// These are nil unless the Config has middleware.
	wrappedCall CallFunc
	wrappedOpen OpenFunc
	// warnedOfHiddenMark says that warnOfHiddenMark has done so.
	warnedOfHiddenMark atomic.Bool

	sendRoom *outbox.Ledger
	// streamRoom is what the windows of streams come from.
	streamRoom *room.Budget
	overdraft  *room.Overdraft
	spills     atomic.Uint64
	// These are nil without Config.MeasureTypes.
	served, called *insight.Table
	// spareCalls holds *call.
	spareCalls sync.Pool
	// admittedDepth is the shallowest of the peers' calls that Shutdown still lets in.
	admittedDepth atomic.Uint32

	// running counts the conns, sockets and goroutines that Close waits for.
	running  sync.WaitGroup
	stopping atomic.Bool // written under mu
	ending   ending

	mu        sync.Mutex
	listeners []ServerSocket
	// goingAway says that Shutdown or Close has begun, and with that the closing of the listeners.
	goingAway atomic.Bool // written under mu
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

func (m *Messenger) now() proto.Time { return time.Since(m.epoch) }

// Name returns what the messenger calls itself.
func (m *Messenger) Name() Name { return m.config.Name }

// Config returns what New was given, with the defaults filled in. Its slices and maps are read-only.
func (m *Messenger) Config() Config { return m.config }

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
	if m.goingAway.Load() {
		m.mu.Unlock()
		return netip.AddrPort{}, errMessengerClosed
	}
	m.running.Add(1)
	m.mu.Unlock()
	defer m.running.Done()

	listener, err := m.bind(addr)
	if err != nil {
		return netip.AddrPort{}, fmt.Errorf("msgr: listen on %q: %w", addr, err)
	}
	m.mu.Lock()
	late := m.goingAway.Load()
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

func (m *Messenger) bind(addr string) (ServerSocket, error) {
	if err := m.checkListenAddr(addr); err != nil {
		return nil, err
	}
	listener, err := m.network.Listen(addr, func(s ConnectedSocket) { m.workers[s.Loop()].handshakes.accept(s) })
	if err != nil {
		return nil, err
	}
	if err := m.checkReach(listener.Addr().Addr()); err != nil { // It was a name.
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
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
