package clustersim

import (
	"context"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/compress"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/msgrtest"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath"
)

const (
	pathsPerPeer = 2

	// patience is longer than all the work of any plan, and far shorter than the
	// default SessionExpiry, which would end a hang and so hide it.
	patience = 3 * time.Minute
)

var (
	// Each node has a type of its own, so that it can have a policy of its own.
	entityTypes = [...]msgr.EntityType{msgr.EntityClient, msgr.EntityOSD, msgr.EntityMon}
	pathStacks  = [pathsPerPeer]string{"a", "b"}
)

// A cluster carries out a plan.
type cluster struct {
	*plan
	judge   *judge
	memory  *msgrtest.Memory
	nodes   []*node
	auditor auditor
	// retainers are the goroutines that hold retained messages.
	retainers sync.WaitGroup
}

// A node is a machine, on which one process runs after another.
type node struct {
	id   nodeID
	pool *chunkpool.Pool
	// sockets strikes whole sockets, and paths the parts of multipath ones.
	sockets *msgrtest.Faulty
	paths   [pathsPerPeer]*msgrtest.Faulty

	process    atomic.Pointer[process] // the latest
	restarting atomic.Bool
}

// A process is one life of a node's messenger.
type process struct {
	*msgr.Messenger
	node        *node
	life        int
	predecessor *process
}

func (p *process) String() string { return fmt.Sprintf("node %d.%d", p.node.id, p.life) }

func (id nodeID) addr(path int) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, byte(path), byte(1 + id)}), 6800)
}

// path returns the ith path from one node to another.
func (id nodeID) path(to nodeID, i int) multipath.Path {
	return multipath.Path{Stack: pathStacks[i], Source: id.addr(i).Addr(), Addr: to.addr(i).String()}
}

// must is for what only a mistake in the simulation could fail.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func newCluster(j *judge) *cluster {
	c := &cluster{plan: j.plan, judge: j, memory: msgrtest.NewMemory(), auditor: newAuditor()}
	for id := range nodeID(c.settings.nodes) {
		n := &node{id: id, pool: must(chunkpool.New(chunkpool.Config{MaxBytes: c.poolBytes, Debug: c.debugPool}))}
		var stack msgr.Stack = c.memory
		if c.multipath {
			stack = c.multipathStack(n)
		}
		wire := c.wire
		wire.Seed += uint64(id)
		n.sockets = msgrtest.NewFaulty(stack, wire)
		c.nodes = append(c.nodes, n)
		c.start(n)
	}
	return c
}

func (c *cluster) multipathStack(n *node) multipath.Stack {
	s := multipath.Stack{
		Stacks: map[string]msgr.Stack{}, Default: pathStacks[0], Paths: map[string][]multipath.Path{}, Policy: c.pathPolicy,
		Window: 64 * kib, Heartbeat: liveness / 4, MaxMisses: 4, ConnectTimeout: liveness, MaxOutage: 2 * liveness,
	}
	for i, name := range pathStacks {
		n.paths[i] = msgrtest.NewFaulty(c.memory, msgrtest.Plan{Delay: time.Duration(i) * c.wire.Delay})
		s.Stacks[name] = n.paths[i]
		for to := range nodeID(c.settings.nodes) {
			peer := to.addr(0).String()
			s.Paths[peer] = append(s.Paths[peer], n.id.path(to, i))
		}
	}
	return s
}

// start gives a node its next process.
func (c *cluster) start(n *node) {
	p := &process{node: n}
	if last := n.process.Load(); last != nil {
		p.life, p.predecessor = last.life+1, last
	}
	var stack msgr.Stack = n.sockets
	if !c.multipath {
		stack = cardStack{stack, c.card, c.judge}
	}
	p.Messenger = must(msgr.New(stack, c.config(p)))
	c.judge.started(p)
	if n.id > 0 || c.topology == peers {
		must(p.Listen(n.id.addr(0).String()))
		if c.multipath {
			must(p.Listen(pathStacks[1] + "://" + n.id.addr(1).String()))
		}
	}
	n.process.Store(p)
}

func (c *cluster) config(p *process) msgr.Config {
	id := p.node.id
	config := msgr.Config{
		Name: msgr.Name{Type: entityTypes[id], ID: int64(id)}, Source: id.addr(0).Addr(),
		Dispatcher: c.dispatcher(p), OnEvent: func(e msgr.Event) { c.hear(p, e) },
		Loops: c.loops, Pool: p.node.pool, BulkSize: c.bulkSize, MaxMessageSize: c.maxSize, CompressMin: c.compressMin,
		ConnSend: c.connSend, Send: c.send, ConnReceive: c.connRecv, Receive: c.receive,
		Liveness: liveness, HandshakeTimeout: 2 * liveness, MaxBackoff: liveness, Logger: c.judge.logger(p),
	}
	switch c.topology {
	case lossy:
	case clientServer:
		config.Policy, config.Policies = msgr.LosslessClient, map[msgr.EntityType]msgr.Policy{}
		// A handler that answers a client which has died may wait until the session expires.
		config.SessionExpiry = 30 * liveness
		for _, client := range entityTypes[:id] {
			config.Policies[client] = msgr.StatefulServer
		}
	case peers:
		config.Policy = msgr.LosslessPeer
	}
	if c.secure {
		config.Auth = []msgr.Auth{trustingAuth{}}
	}
	if c.compress {
		config.Compressors = []msgr.Compressor{compress.Snappy{}}
	}
	return config
}

func (c *cluster) hear(p *process, e msgr.Event) {
	c.judge.heard(p, e)
	time.Sleep(c.eventTime)
	c.judge.eventHandled(e.Conn)
}

// run plays the plan, lets the cluster come to rest, and takes it down.
func (c *cluster) run() {
	var workers, troubles sync.WaitGroup
	for i, w := range c.workers {
		workers.Go(func() { c.work(sender{worker: i}, w) })
	}
	for _, t := range c.troubles {
		troubles.Go(func() { c.strike(t) })
	}
	defer c.auditor.start(auditGap, func() {
		for _, n := range c.nodes {
			c.judge.audit(n.process.Load())
		}
	})()
	time.Sleep(troubledTime)
	for _, n := range c.nodes {
		n.sockets.SetPlan(msgrtest.Plan{Delay: c.wire.Delay})
	}
	if c.finishes("a trouble", troubles.Wait) && c.finishes("a worker", workers.Wait) && c.comesToRest() {
		c.awaitRefunds()
		for _, n := range c.nodes {
			c.finishes("the last Shutdown", func() { c.shutdown(n.process.Load(), shutdownTime) })
		}
	}
	for _, n := range c.nodes {
		for p := n.process.Load(); p != nil; p = p.predecessor {
			c.finishes("Close", func() {
				for tries := patience / time.Second; !c.close(p) && tries > 0; tries-- {
					time.Sleep(time.Second)
				}
			})
		}
	}
	c.finishes("a handler", c.retainers.Wait)
	for _, n := range c.nodes {
		c.judge.expectNil("closing a pool", n.pool.Close())
	}
	c.judge.conclude()
}

// finishes runs fn, and reports whether it returns in time.
func (c *cluster) finishes(what string, fn func()) bool {
	ctx, done := context.WithTimeout(context.Background(), patience)
	go func() {
		fn()
		done()
	}()
	<-ctx.Done()
	if ctx.Err() == context.Canceled {
		return true
	}
	c.hung(what)
	return false
}

// comesToRest waits for the messages that are still on their way.
func (c *cluster) comesToRest() bool {
	for pause := time.Millisecond; !c.judge.atRest(); pause *= 2 {
		if pause > patience/2 {
			c.hung("a message")
			return false
		}
		time.Sleep(pause)
	}
	return true
}

// awaitRefunds waits for the messengers that hold nothing to have all their room back.
func (c *cluster) awaitRefunds() {
	if 0 < c.connRecv.Bytes && c.connRecv.Bytes < room.Standing.Bytes {
		return // An idle sender keeps that much, and only the receiver's limit of it is outside the budget.
	}
	giveUpAt := time.Now().Add(refundTime)
	for _, n := range c.nodes {
		for p := n.process.Load(); ; time.Sleep(room.ReturnInterval) {
			stats := p.Stats()
			if stats.Budgeted == 0 || holdingsOf(&stats) != (holdings{}) || stats.SendQueue.Messages > 0 {
				break
			}
			if time.Now().After(giveUpAt) {
				c.judge.fail("%v is idle, and its budgets lack %d bytes", p, stats.Budgeted)
				return
			}
		}
	}
}

func (c *cluster) hung(what string) {
	for _, n := range c.nodes {
		p := n.process.Load()
		for _, conn := range p.Conns() {
			c.judge.note("%v has %+v", p, conn.Stats())
		}
	}
	c.judge.hung(what)
}
