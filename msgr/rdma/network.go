package rdma

import (
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// A Network is an open [Stack].
type Network struct {
	config  Stack
	host    msgr.Host
	setup   setup
	workers map[*eventloop.Loop]*worker
	logs    workLogs
	control *controlCalls

	card, shm verbs.Provider
	noCard    error // why card is nil

	budget        budget
	registrations atomic.Int64
	fallbacks     atomic.Uint64
	ledger        ledger

	opening sync.Mutex // held, off the loops, while a device is opened
	mu      sync.Mutex
	devices map[deviceName]*device // those that have not failed

	sockets     sync.WaitGroup // until their queue pairs are gone
	openDevices sync.WaitGroup
	closeOnce   sync.Once
}

// A setup is a way to make sockets. It is closed after they are all gone.
type setup msgr.Network

// A worker is what belongs to one loop.
type worker struct {
	network *Network
	loop    *eventloop.Loop
	index   int
	cache   *chunkpool.Cache
	queues  []*queue
	hints   hints
	closing bool
}

// Networks returns the RDMA networks in a messenger's network: itself, or those
// that it is made of.
func Networks(network msgr.Network) (found []*Network) {
	switch n := network.(type) {
	case *Network:
		return []*Network{n}
	case interface{ Unwrap() []msgr.Network }:
		for _, part := range n.Unwrap() {
			found = append(found, Networks(part)...)
		}
	}
	return found
}

func open(config Stack, host msgr.Host, loadCard func() (verbs.Provider, error), shm verbs.Provider) (*Network, error) {
	config, err := config.withDefaults()
	if err != nil {
		return nil, err
	}
	if err := checkSystem(host); err != nil {
		return nil, err
	}
	n := &Network{config: config, host: host, shm: shm, control: newControlCalls(), workers: map[*eventloop.Loop]*worker{}, devices: map[deviceName]*device{}}
	n.budget.memlock, n.budget.maxPinned = memlockLimit(), config.MaxPinned
	if config.Provider != SHM {
		n.card, n.noCard = loadCard()
	}
	// Naming a card asks for it, unless there is leave to do without.
	if !config.Fallback && (config.Provider == Verbs || config.Setup == SetupCM || config.Provider == Auto && config.Device != "") {
		if _, err := n.findPort(Verbs, netip.Addr{}); err != nil {
			return nil, err
		}
	}
	for i, loop := range host.Loops.Loops() {
		n.workers[loop] = &worker{network: n, loop: loop, index: i, cache: host.Pool.NewCache()}
	}
	newSetup := newTCPSetup
	if config.Setup == SetupCM {
		newSetup = newCMSetup
	}
	if n.setup, err = newSetup(n); err != nil {
		n.closeCaches()
		return nil, err
	}
	return n, nil
}

func (n *Network) worker(loop *eventloop.Loop) *worker {
	w := n.workers[loop]
	if w == nil {
		panic("rdma: the loop does not belong to the stack's host")
	}
	return w
}

// provider returns a provider that the settings allow, or why not.
func (n *Network) provider(p Provider) (verbs.Provider, error) {
	switch {
	case p != Verbs && p != SHM || n.config.Provider != Auto && n.config.Provider != p:
		return nil, errors.New("the stack's settings do not allow it")
	case p == SHM:
		return n.shm, nil
	}
	return n.card, n.noCard
}

// findPort returns the port for a socket with the given local address. It is a
// control call.
func (n *Network) findPort(p Provider, local netip.Addr) (verbs.Port, error) {
	provider, err := n.provider(p)
	if err != nil {
		return verbs.Port{}, err
	}
	return provider.Find(verbs.Selector{Device: n.config.Device, Port: n.config.Port, GIDIndex: n.config.GIDIndex, Local: local, CM: n.config.Setup == SetupCM})
}

// route returns the route to a peer, marked as the settings say.
func (n *Network) route(peer verbs.Endpoint, mtu, reads int) verbs.Route {
	return verbs.Route{Peer: peer, MTU: mtu, Reads: reads, ServiceLevel: n.config.ServiceLevel, TrafficClass: n.config.DSCP << 2}
}

// Listen implements [msgr.Network].
func (n *Network) Listen(addr string, accept func(msgr.ConnectedSocket)) (msgr.ServerSocket, error) {
	listener, err := n.setup.Listen(addr, accept)
	if err != nil {
		return nil, fmt.Errorf("rdma: %w", err)
	}
	return listener, nil
}

// Dial implements [msgr.Network].
func (n *Network) Dial(loop *eventloop.Loop, to msgr.DialTarget, handler msgr.SocketHandler) msgr.ConnectedSocket {
	return n.setup.Dial(loop, to, handler)
}

// stuckTime is how long Close waits without any control call finishing. Only a
// kernel that is waiting for a silent iWARP peer, or a broken device, takes so long.
// Soft-iWARP's own wait of 10 s must fit well within it.
const stuckTime = 30 * time.Second

// Close implements [msgr.Network].
func (n *Network) Close() (err error) {
	n.closeOnce.Do(func() {
		for _, w := range n.workers {
			err = errors.Join(err, w.loop.Do(w.hurry))
		}
		if err != nil {
			err = fmt.Errorf("rdma: the loops must outlive the network: %w", err)
			return
		}
		freed := make(chan error, 1)
		go func() { freed <- n.free() }()
		err = n.control.awaitUnlessStuck(freed, stuckTime)
	})
	return err
}

// free waits for the sockets to go, and frees all else.
func (n *Network) free() error {
	n.sockets.Wait()
	n.mu.Lock()
	for _, d := range n.devices {
		d.release()
	}
	clear(n.devices)
	n.mu.Unlock()
	n.openDevices.Wait()
	err := n.setup.Close()
	n.control.goroutines.Wait()
	n.logs.close()
	n.closeCaches()
	return err
}

// hurry shortens the time that closed sockets have to deliver.
func (w *worker) hurry() {
	w.closing = true
	for _, q := range w.queues {
		for _, s := range q.sockets {
			s.life.teardown.Post()
		}
	}
}

func (n *Network) closeCaches() {
	for _, w := range n.workers {
		w.cache.Close()
	}
}
