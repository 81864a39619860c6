package clustersim

import (
	"context"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/compress"
	"github.com/asyncmsgr/asyncmsgr/msgr/msgrtest"
)

const (
	// probeGap is the mean pause between a healthy goroutine's calls, and retryGap that after a sick one's failure.
	probeGap = sickTime / 10
	retryGap = sickTime / 10
	// daemonID follows those of the hosts, which are their places in the plan.
	daemonID nodeID = 100
)

// A sickCluster carries out a sickPlan: one daemon, with default times, and its peers.
type sickCluster struct {
	*sickPlan
	judge  *sickJudge
	memory *msgrtest.Memory
	daemon *host
	peers  []*host
	// recovered is closed when the run is over, so that the hung handlers can go.
	recovered chan struct{}
}

// A host is the daemon or one of its peers.
type host struct {
	*msgr.Messenger
	hostPlan
	id      nodeID
	sockets *msgrtest.Faulty
}

func (h *host) String() string {
	if h.id == daemonID {
		return "the daemon"
	}
	return fmt.Sprintf("host %d (%s)", h.id, h.condition)
}

func newSickCluster(p *sickPlan, h *history) *sickCluster {
	return &sickCluster{sickPlan: p, judge: &sickJudge{plan: p, history: h}, memory: msgrtest.NewMemory(), recovered: make(chan struct{})}
}

func (c *sickCluster) start(id nodeID, plan hostPlan, config msgr.Config) *host {
	h := &host{hostPlan: plan, id: id, sockets: msgrtest.NewFaulty(c.memory, msgrtest.Plan{Delay: c.delay})}
	config.Name, config.Source = msgr.Name{Type: msgr.EntityClient, ID: int64(id)}, id.addr(0).Addr()
	config.Dispatcher, config.Logger = c.services(), c.judge.logger(h)
	if plan.serves {
		config.Name.Type = msgr.EntityMon
	} else if id == daemonID {
		config.Name.Type = msgr.EntityOSD
	}
	if c.lossless {
		config.Policy, config.Policies = msgr.LosslessClient, map[msgr.EntityType]msgr.Policy{msgr.EntityClient: msgr.StatefulServer}
		if plan.serves {
			config.Policy = msgr.StatefulServer
		}
	}
	if c.secure {
		config.Auth = []msgr.Auth{trustingAuth{}}
	}
	if c.compress {
		config.Compressors = []msgr.Compressor{compress.Snappy{}}
	}
	rateFrom := func(remote netip.Addr) rate {
		for i := range c.hosts {
			if nodeID(i) == id || nodeID(i).addr(0).Addr() == remote {
				return c.hosts[i].rate
			}
		}
		return 0
	}
	h.Messenger = must(msgr.New(cardStack{slowStack{h.sockets, rateFrom}, c.card, c.judge}, config))
	if plan.serves || id == daemonID {
		must(h.Listen(id.addr(0).String()))
	}
	return h
}

// run lets the healthy work beside the sick, and then takes all down.
func (c *sickCluster) run() {
	// The peers have room to spare, so that only the daemon's runs short.
	own, theirs := must(chunkpool.New(chunkpool.Config{MaxBytes: c.poolBytes})), must(chunkpool.New(chunkpool.Config{MaxBytes: 1024 * mib}))
	overall, perConn := msgr.Throttle{Bytes: c.throttle}, msgr.Throttle{Bytes: c.throttle / 2}
	c.daemon = c.start(daemonID, hostPlan{}, msgr.Config{
		Loops: c.loops, Pool: own, Send: overall, Receive: overall, ConnSend: perConn, ConnReceive: perConn,
	})
	perConn.Bytes = 2 * c.largest
	for i, plan := range c.hosts {
		c.peers = append(c.peers, c.start(nodeID(i), plan, msgr.Config{Loops: 1, Pool: theirs, ConnSend: perConn}))
	}

	ctx, giveUp := context.WithCancel(context.Background())
	var loads, probes sync.WaitGroup
	for _, h := range c.peers {
		c.drive(ctx, h, &loads, &probes)
	}
	stopAudits := newAuditor().start(sickAuditGap, func() { c.judge.audit(c.daemon) })
	probes.Wait()
	giveUp()
	loads.Wait()
	c.judge.awaitEnds(c.daemon)
	stopAudits()

	c.judge.shutDown(c.daemon)
	close(c.recovered)
	for _, h := range append(c.peers, c.daemon) {
		for _, conn := range h.Conns() {
			conn.MarkDown()
		}
	}
	for _, h := range append(c.peers, c.daemon) {
		c.judge.expectNil("Close", h.Close())
	}
	c.judge.expectNil("closing the daemon's pool", own.Close())
	c.judge.expectNil("closing the peers' pool", theirs.Close())
}

// drive starts the calls between a host and the daemon.
func (c *sickCluster) drive(ctx context.Context, h *host, loads, probes *sync.WaitGroup) {
	from, to := h, c.daemon
	if h.serves {
		from, to = to, from
	}
	if h.condition == frozen {
		time.AfterFunc(h.freezesAt, h.sockets.Stall)
	}
	for i := range h.conns {
		conn := must(from.ConnectNew(to.id.addr(0).String()))
		for range h.inFlight {
			loads.Go(func() { c.burden(ctx, h, conn) })
		}
		if i < len(h.probes) {
			pauses := newDice(c.rand.Uint64())
			probes.Go(func() { c.probe(h, conn, h.probes[i], pauses) })
		}
	}
}

// burden repeats a host's load.
func (c *sickCluster) burden(ctx context.Context, h *host, conn *msgr.Conn) {
	service := h.condition.service(h.load.op)
	if h.condition == healthy {
		service.kind = typePoll
	}
	for ctx.Err() == nil {
		err := c.perform(ctx, conn, h.load, service)
		if h.condition == frozen && !h.serves && c.judge.now() >= h.freezesAt {
			return
		}
		if err != nil {
			_ = sleep(ctx, retryGap)
		}
	}
}

// probe repeats a job that nothing sick may hold up for long.
func (c *sickCluster) probe(h *host, conn *msgr.Conn, j job, pauses dice) {
	service := healthy.service(j.op)
	if h.condition == busyLink { // The replies that wait for the link hold back the conn's calls to their own handler.
		service.kind = typeSpare
	}
	queue := linkQueue
	j.timeout = patience
	for time.Sleep(pauses.upTo(probeGap)); c.judge.now() < sickTime; time.Sleep(pauses.upTo(2 * probeGap)) {
		began := time.Now()
		err := c.perform(context.Background(), conn, j, service)
		if c.judge.now() >= surveyTime {
			queue = linkQueue
		}
		c.judge.probed(h, j, time.Since(began), c.bound(&h.hostPlan, j, queue), err)
		if began.Sub(c.judge.began) > probeGap/2 { // The load was under way.
			queue = shortQueue
		}
	}
}
