package multipath

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath/internal/frame"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath/internal/stream"
)

// partingTime is how long a socket waits for the peer to take its leave, and
// how long a closing network waits for its sockets.
const partingTime = time.Second

// A Network is an open [Stack]. Its own methods look at and change the paths
// while traffic flows. They are safe for concurrent use and wait for the loops,
// so they must not be called from one, as by a fast dispatcher.
type Network struct {
	options Stack
	host    msgr.Host
	epoch   time.Time
	inner   map[string]msgr.Network
	workers map[*eventloop.Loop]*worker
	events  *eventQueue
	busy    sync.WaitGroup // counts live sockets, and links that have none yet
	closing sync.Once

	mu       sync.Mutex
	policy   Policy           // for peers that have no route
	routes   map[string]route // by peer; only those configured or changed
	sockets  map[*socket]struct{}
	accepted map[frame.Token]*socket
	lastID   SocketID
}

// A worker is what the sockets of one loop share.
type worker struct {
	loop    *eventloop.Loop
	memory  stream.Memory
	sockets int
}

func newNetwork(options Stack, host msgr.Host, inner map[string]msgr.Network, routes map[string]route) *Network {
	poolSize := host.Pool.Stats().MaxBytes
	options.Window = min(options.Window, poolSize/windowShare)
	n := &Network{
		options: options, host: host, epoch: time.Now(), inner: inner,
		workers: map[*eventloop.Loop]*worker{},
		events:  newEventQueue(options.OnEvent),
		policy:  options.Policy, routes: routes,
		sockets: map[*socket]struct{}{}, accepted: map[frame.Token]*socket{},
	}
	quota := &stream.Quota{Limit: poolSize / quotaShare}
	for _, loop := range host.Loops.Loops() {
		cache := host.Pool.NewCache()
		memory := stream.Memory{Cache: cache, Headers: cache.NewWriter(stream.HeaderChunk), Quota: quota}
		n.workers[loop] = &worker{loop: loop, memory: memory}
	}
	return n
}

// Find returns the multipath network that is, or is wrapped in, a messenger's
// network.
func Find(network msgr.Network) (*Network, bool) {
	switch network := network.(type) {
	case *Network:
		return network, true
	case interface{ Unwrap() []msgr.Network }:
		for _, inner := range network.Unwrap() {
			if n, ok := Find(inner); ok {
				return n, true
			}
		}
	}
	return nil, false
}

// Unwrap returns the networks that the paths run on, in order of name.
func (n *Network) Unwrap() []msgr.Network {
	var networks []msgr.Network
	for _, name := range n.options.names() {
		networks = append(networks, n.inner[name])
	}
	return networks
}

// Close implements [msgr.Network]. The messenger calls it.
func (n *Network) Close() (err error) {
	n.closing.Do(func() {
		visitAll(n.live(), func(s *socket) {
			s.Close()
			s.expireIn(partingTime)
		})
		n.busy.Wait()
		n.events.close()
		err = closeAll(n.inner)
		for _, w := range n.workers {
			w.memory.Cache.Close()
		}
	})
	return err
}

func closeAll(networks map[string]msgr.Network) (err error) {
	for _, network := range networks {
		err = errors.Join(err, network.Close())
	}
	return err
}

func (n *Network) worker(loop *eventloop.Loop) *worker {
	w := n.workers[loop]
	if w == nil {
		panic("multipath: the loop does not belong to the stack's host")
	}
	return w
}

// register adds a socket. The caller holds n.mu.
func (n *Network) register(s *socket) {
	n.lastID++
	s.id = n.lastID
	n.sockets[s] = struct{}{}
	n.busy.Add(1)
}

func (n *Network) unregister(s *socket) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.sockets, s)
	if n.accepted[s.token] == s {
		delete(n.accepted, s.token)
	}
	n.busy.Done()
}

// live returns the sockets that have not ended, oldest first.
func (n *Network) live() []*socket {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.SortedFunc(maps.Keys(n.sockets), func(a, b *socket) int { return cmp.Compare(a.id, b.id) })
}

// visitAll calls fn for each socket that has not ended, on the socket's loop,
// and waits for them all.
func visitAll(sockets []*socket, fn func(*socket)) {
	var visits sync.WaitGroup
	visits.Add(len(sockets))
	for _, s := range sockets {
		s.visit(fn, visits.Done)
	}
	visits.Wait()
}
