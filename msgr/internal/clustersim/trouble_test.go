package clustersim

import (
	"context"
	"time"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath"
)

const (
	// shutdownTime is enough for any graceful close whose peers are there.
	shutdownTime = patience / 2
	// lastMoments is how long Shutdown may outlast its context.
	lastMoments = 200 * time.Millisecond
	// closeTime bounds Close: a second to flush, one for the handlers, and one for the stack.
	closeTime = 3*time.Second + lastMoments
)

type troubleKind string

const (
	cut         troubleKind = "cut"
	stall       troubleKind = "stall"
	fullPool    troubleKind = "full pool"
	cutPath     troubleKind = "cut path"
	stallPath   troubleKind = "stalled path"
	unplugPath  troubleKind = "disconnected path"
	corrupt     troubleKind = "flipped bit"
	markDown    troubleKind = "MarkDown"
	markDownAll troubleKind = "MarkDownAll"
	closeConn   troubleKind = "Conn.Close"
	crash       troubleKind = "Close and restart"
	shutdown    troubleKind = "Shutdown and restart"
	hurriedStop troubleKind = "hurried Shutdown and restart"
)

var (
	// harmless troubles never cost a lossless conn its session.
	harmless    = []troubleKind{cut, cut, stall, fullPool, cutPath, stallPath, unplugPath, unplugPath}
	allTroubles = append([]troubleKind{corrupt, markDown, markDownAll, closeConn, crash, crash, shutdown, shutdown, hurriedStop}, harmless...)
)

// A trouble is something that befalls a node.
type trouble struct {
	kind      troubleKind
	node      nodeID
	path      int // which path, or which conn
	at, lasts time.Duration
}

func (c *cluster) strike(t trouble) {
	time.Sleep(t.at)
	n := c.nodes[t.node]
	p := n.process.Load()
	c.judge.note("%v: %s, lasting %v", p, t.kind, t.lasts)
	defer c.judge.troubleEnded()
	switch t.kind {
	case cut:
		c.judge.shaken(n.id)
		n.sockets.Cut()
	case stall:
		c.judge.shaken(n.id)
		n.sockets.Stall()
		time.Sleep(t.lasts)
		n.sockets.Resume()
	case corrupt:
		c.judge.shaken(n.id)
		c.judge.garbled(n.id)
		n.sockets.Corrupt()
	case fullPool:
		c.fillPool(n, t.lasts)
	case cutPath, stallPath, unplugPath:
		if c.multipath {
			c.strikePath(p, t)
		}
	case markDown, closeConn:
		if conns := p.Conns(); len(conns) > 0 {
			c.endConn(p, conns[t.path%len(conns)], t)
		}
	case markDownAll:
		known := c.judge.droppingAll(p)
		conns := p.MarkDownAll()
		c.judge.dropping(p, conns...)
		c.fence(conns, known)
	case crash, shutdown, hurriedStop:
		c.restart(n, t)
	}
}

// fillPool takes what memory the pool has left, so that conns must wait for it.
func (c *cluster) fillPool(n *node, lasts time.Duration) {
	if c.multipath {
		c.judge.shaken(n.id) // A path that has no memory goes silent.
	}
	var taken []chunkpool.Buf
	cache := n.pool.NewCache()
	defer cache.Close()
	for size := 4096 * kib; size >= 4*kib; size /= 2 {
		for buf, err := cache.GetUncleared(size); err == nil; buf, err = cache.GetUncleared(size) {
			taken = append(taken, buf)
		}
	}
	time.Sleep(lasts)
	for _, buf := range taken {
		buf.Release()
	}
}

func (c *cluster) strikePath(p *process, t trouble) {
	n := p.node
	c.judge.shaken(n.id) // The other path may be out too.
	switch t.kind {
	case cutPath:
		n.paths[t.path].Cut()
	case stallPath:
		n.paths[t.path].Stall()
		time.Sleep(t.lasts)
		n.paths[t.path].Resume()
	default:
		network, _ := multipath.Find(p.Network())
		each := func(change func(string, multipath.Path) error) {
			for _, to := range c.nodes {
				_ = change(to.id.addr(0).String(), n.id.path(to.id, t.path)) // The process may have stopped.
			}
		}
		each(network.DisconnectPath)
		time.Sleep(t.lasts)
		each(network.ReconnectPath)
	}
}

func (c *cluster) endConn(p *process, conn *msgr.Conn, t trouble) {
	c.judge.upset(p.node.id)
	if t.kind == markDown {
		c.judge.dropping(p, conn)
		conn.MarkDown()
		c.fence([]*msgr.Conn{conn}, nil)
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 4*t.lasts)
	defer cancel()
	defer c.judge.takes("Conn.Close", 4*t.lasts)()
	c.judge.closingConn(p.node.id)
	c.judge.closedConn(p, conn, conn.Close(ctx))
}

// fence waits for conns that are marked down. After that nothing may be dispatched
// from them, or from the others.
func (c *cluster) fence(conns, others []*msgr.Conn) {
	for _, conn := range conns {
		c.judge.expectNil("Conn.Wait", conn.Wait(context.Background()))
	}
	c.judge.fenced(append(others, conns...))
}

func (c *cluster) restart(n *node, t trouble) {
	if !n.restarting.CompareAndSwap(false, true) {
		return
	}
	defer n.restarting.Store(false)
	switch p := n.process.Load(); t.kind {
	case shutdown:
		c.shutdown(p, shutdownTime)
	case hurriedStop:
		c.shutdown(p, t.lasts/8)
	default:
		c.close(p)
	}
	time.Sleep(t.lasts / 2)
	c.start(n)
}

func (c *cluster) shutdown(p *process, limit time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	defer c.judge.takes("Shutdown", limit+lastMoments)()
	c.judge.shuttingDown(p.node.id, limit)
	c.judge.shutDown(p, p.Shutdown(ctx))
}

// close reports whether it has left nothing running.
func (c *cluster) close(p *process) (freed bool) {
	c.judge.upset(p.node.id)
	defer c.judge.takes("Close", closeTime)()
	err := p.Close()
	c.judge.closed(p, err)
	return !leftHandlers(err)
}
