// Package netconn gives a [net.Listener] and a [net.Conn] over any [msgr.Stack],
// so that unchanged programs can use RDMA, shared memory or multipath.
//
// A conn is the stack's bare byte stream, with no messenger on it: it has no
// checksums, authentication or replay. Both ends must use the same kind of
// stack. Each Read and Write runs on an event loop, which the caller drives
// itself when the loop has nothing else to do.
package netconn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

const trimInterval = 5 * time.Second

// Config configures a Network. The zero Config works.
type Config struct {
	// Loops is the number of event loops. Zero means one for every four
	// processors, and at least one.
	Loops int
	// Loop configures each of them.
	Loop eventloop.Config
	// Pool configures the memory for bytes in flight.
	Pool chunkpool.Config
	// Logger hears from the stack. The zero Logger is silent.
	Logger zerolog.Logger
}

// A Network makes listeners and conns on one stack. It is safe for concurrent
// use.
type Network struct {
	host    msgr.Host
	network msgr.Network
	close   func() error

	mu      sync.Mutex
	members map[io.Closer]struct{} // listeners and conns; nil once closed
	busy    sync.WaitGroup         // the trimmer, and members until their Close has ended

	lingering map[*writer]struct{} // of closed conns that have bytes unsent; guarded by mu
	delivered sync.WaitGroup       // counts them
}

// Open starts the loops, and the stack on them.
func Open(stack msgr.Stack, config Config) (*Network, error) {
	pool, err := chunkpool.New(config.Pool)
	if err != nil {
		return nil, fmt.Errorf("netconn: %w", err)
	}
	// As on TCP, one peer must not see another's bytes. A new pool cannot refuse.
	_ = pool.KeepPrivate()
	config.Loop.Portable = config.Loop.Portable || !msgr.NeedsDescriptors(stack)
	loops, err := eventloop.NewGroup(cmp.Or(config.Loops, max(runtime.GOMAXPROCS(0)/4, 1)), config.Loop)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("netconn: %w", err), pool.Close())
	}
	n := &Network{host: msgr.Host{Loops: loops, Pool: pool, Logger: config.Logger}, members: map[io.Closer]struct{}{}, lingering: map[*writer]struct{}{}}
	if n.network, err = stack.Open(n.host); err != nil {
		loops.Close()
		return nil, errors.Join(fmt.Errorf("netconn: %w", err), pool.Close())
	}
	ctx, stopTrimming := context.WithCancel(context.Background())
	n.busy.Go(func() { n.keepTrimming(ctx) })
	n.close = sync.OnceValue(func() error {
		stopTrimming()
		return n.closeAll()
	})
	return n, nil
}

// Unwrap returns the open stack, for its own counters and controls.
func (n *Network) Unwrap() msgr.Network { return n.network }

// Close closes every listener and conn, gives what they have written up to two
// seconds to be delivered, and stops the loops. Call it before the program exits:
// on stacks other than TCP, no kernel delivers for a process that has gone.
func (n *Network) Close() error { return n.close() }

func (n *Network) closeAll() error {
	n.mu.Lock()
	members := slices.Collect(maps.Keys(n.members))
	n.members = nil
	n.mu.Unlock()
	for _, member := range members {
		_ = member.Close() // Its owner may have been quicker.
	}
	n.busy.Wait()
	hurry := time.AfterFunc(lastLinger, n.cutLingering)
	n.delivered.Wait()
	hurry.Stop()
	err := n.network.Close()
	n.host.Loops.Close()
	return errors.Join(err, n.host.Pool.Close())
}

// join makes Close responsible for a member, unless it is too late for that.
func (n *Network) join(member io.Closer) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.members == nil {
		return false
	}
	n.members[member] = struct{}{}
	n.busy.Add(1)
	return true
}

func (n *Network) leave(member io.Closer) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.members, member)
	n.busy.Done()
}

func (n *Network) startLingering(w *writer) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.lingering[w] = struct{}{}
	n.delivered.Add(1)
}

func (n *Network) stopLingering(w *writer) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.lingering, w)
	n.delivered.Done()
}

func (n *Network) cutLingering() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for w := range n.lingering {
		w.conn.loop.Post(w.finish)
	}
}

// keepTrimming lets the pool's memory follow the load, until ctx ends.
func (n *Network) keepTrimming(ctx context.Context) {
	for ticks := time.Tick(trimInterval); ; n.host.Pool.Trim() {
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
	}
}

// Dial connects to addr, and returns a [*Conn]. It gives up when ctx ends, or
// after 10 s if ctx has no deadline. It fits grpc.WithContextDialer.
func (n *Network) Dial(ctx context.Context, addr string) (net.Conn, error) {
	target := msgr.DialTarget{Addr: addr}
	if deadline, ok := ctx.Deadline(); ok {
		target.Timeout = time.Until(deadline) + time.Second // The context ends first.
	}
	c := n.newConn(n.host.Loops.Pick())
	c.dialled = make(chan error, 1)
	err := cmp.Or(ctx.Err(), net.ErrClosed)
	if ctx.Err() == nil && n.join(c) {
		if err = c.connect(ctx, target); err == nil {
			return c, nil
		}
		_ = c.Close()
	}
	return nil, &net.OpError{Op: "dial", Net: networkName, Err: err}
}

// DialContext is [Network.Dial] in the shape that [net/http.Transport] takes.
// The name of the network is ignored.
func (n *Network) DialContext(ctx context.Context, _, addr string) (net.Conn, error) {
	return n.Dial(ctx, addr)
}
