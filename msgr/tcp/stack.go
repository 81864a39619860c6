// Package tcp runs the messenger on the kernel's TCP, with non-blocking sockets
// that the event loops drive.
//
// Each socket is registered with epoll once, edge-triggered, and a short read
// is taken to mean that it is drained, so a small message costs one system call
// at each end. Small reads land in a chunk that all the sockets of a loop
// share, so an idle socket holds no buffer. Bulk payloads are read straight
// into their final buffers.
package tcp

import (
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/resolve"
)

const (
	stackName = "tcp"
	maxDSCP   = 63

	defaultKeepAlive = 15 * time.Second
	maxKeepAlive     = 9 * time.Hour // The kernel's limit is a little more.
)

// Stack is the TCP stack. The zero Stack works.
type Stack struct {
	// SendBuffer and ReceiveBuffer are the sizes of the kernel's buffers for
	// each socket, in bytes. Zero leaves them to the kernel, which tunes them
	// to the traffic.
	SendBuffer, ReceiveBuffer int
	// DSCP marks each packet with a differentiated services code point, from
	// 0 to 63.
	DSCP uint8
	// Nagle lets the kernel hold back small writes. It is off by default
	// (TCP_NODELAY), since the messenger does its own batching.
	Nagle bool
	// KeepAlive is the time between the kernel's probes of an idle socket, in
	// whole seconds. It is for package netconn: the messenger notices a dead
	// peer sooner by itself. Zero means 15 s; negative means no probes.
	KeepAlive time.Duration
}

// Open implements [msgr.Stack].
func (s Stack) Open(host msgr.Host) (msgr.Network, error) {
	if err := s.check(); err != nil {
		return nil, fmt.Errorf("tcp: %w", err)
	}
	n := &network{options: s, host: host, workers: map[*eventloop.Loop]*worker{}}
	for _, loop := range host.Loops.Loops() {
		cache := host.Pool.NewCache()
		n.workers[loop] = &worker{network: n, loop: loop, cache: cache, input: cache.NewWriter(inputChunk)}
	}
	return n, nil
}

func (s Stack) check() error {
	for _, size := range []int{s.SendBuffer, s.ReceiveBuffer} {
		if size < 0 || size > math.MaxInt32 {
			return fmt.Errorf("a socket buffer of %d bytes is out of range", size)
		}
	}
	if s.KeepAlive > maxKeepAlive {
		return fmt.Errorf("a keep-alive of %v is above %v", s.KeepAlive, maxKeepAlive)
	}
	if s.DSCP > maxDSCP {
		return fmt.Errorf("DSCP %d is above %d", s.DSCP, maxDSCP)
	}
	return nil
}

type network struct {
	options  Stack
	host     msgr.Host
	workers  map[*eventloop.Loop]*worker
	resolver resolve.Resolver
	// lingering counts the closed sockets that are still delivering.
	lingering sync.WaitGroup
}

// A worker is what the sockets of one loop share.
type worker struct {
	network *network
	loop    *eventloop.Loop
	cache   *chunkpool.Cache
	input   *chunkpool.Writer
	vector  vector
}

func (n *network) worker(loop *eventloop.Loop) *worker {
	w := n.workers[loop]
	if w == nil {
		panic("tcp: the loop does not belong to the stack's host")
	}
	return w
}

func (n *network) Close() error {
	n.resolver.Wait()
	n.lingering.Wait()
	for _, w := range n.workers {
		if w.loop.Do(w.input.Release) != nil {
			w.input.Release()
		}
		w.cache.Close()
	}
	return nil
}
