package tcp

import (
	"sync"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/resolve"
)

const stackName = "tcp"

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

func (s Stack) openNative(host msgr.Host) msgr.Network {
	n := &network{options: s, host: host, workers: map[*eventloop.Loop]*worker{}}
	for _, loop := range host.Loops.Loops() {
		cache := host.Pool.NewCache()
		n.workers[loop] = &worker{network: n, loop: loop, cache: cache, input: cache.NewWriter(inputChunk)}
	}
	return n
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
