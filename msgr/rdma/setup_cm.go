package rdma

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/resolve"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// A cmSetup sets sockets up with rdma_cm. Its ports are apart from TCP's, except on
// iWARP.
//
//	dialler                        listener
//	request, with a hello  -->
//	                       <--     acceptance, with a hello; or a rejection
//	greeting               ==>                       (on the queue pair)
//	                       <==     greeting
//
// Ceph sends no hello, and gets no greeting. The id stays open as the socket's
// tether. One loop reads the events of all ids, and passes each to its owner. Every
// command is a control call, and so is made off the loops.
type cmSetup struct {
	network  *Network
	channel  verbs.CMChannel
	resolver resolve.Resolver
	// making counts the ids that are being made, and have no owner yet.
	making atomic.Int64

	// The rest belongs to this loop.
	loop   *eventloop.Loop
	watch  *eventloop.Watch
	owners map[verbs.CMID]cmOwner
	// early has the events that may be for an id that is being made.
	early []verbs.CMEvent
}

// A cmOwner takes an id's events, on the setup's loop.
type cmOwner interface{ take(verbs.CMEvent) }

func newCMSetup(n *Network) (setup, error) {
	provider, err := n.provider(Verbs)
	if err != nil {
		return nil, err
	}
	cm, ok := provider.(verbs.CMProvider)
	if !ok {
		return nil, fmt.Errorf("rdma_cm: %w", verbs.ErrUnsupported)
	}
	c := &cmSetup{network: n, loop: n.host.Loops.Loops()[0], owners: map[verbs.CMID]cmOwner{}}
	if c.channel, err = cm.NewCMChannel(); err != nil {
		return nil, err
	}
	stopped := c.loop.Do(func() {
		c.watch, err = c.loop.Watch(c.channel.FD(), eventloop.Readable, func(eventloop.Events) { c.takeEvents() })
	})
	if err = errors.Join(stopped, err); err != nil {
		c.channel.Close()
		return nil, err
	}
	return c, nil
}

func (c *cmSetup) Close() error {
	c.resolver.Wait()
	err := c.loop.Do(c.watch.Stop)
	c.network.control.goroutines.Wait() // They close the last ids.
	c.channel.Close()
	return err
}

// cmBatch is the most events taken in one turn.
const cmBatch = 32

func (c *cmSetup) takeEvents() {
	for range cmBatch {
		event, ok := c.channel.Next()
		if !ok {
			return
		}
		c.dispatch(event)
	}
}

func (c *cmSetup) dispatch(event verbs.CMEvent) {
	id := event.ID
	if event.Kind == verbs.CMRequest {
		id = event.Listener
	}
	switch owner := c.owners[id]; {
	case owner != nil:
		owner.take(event)
	case c.making.Load() > 0:
		c.early = append(c.early, event)
	case event.Kind == verbs.CMRequest: // Its listener has closed.
		c.dropRequest(event)
	}
}

// dropRequest closes the id of a request, which rejects it.
func (c *cmSetup) dropRequest(event verbs.CMEvent) {
	c.network.worker(c.loop).newSequence().add(forPeer, event.ID.Close, nil)
}

// makeID is a control call that makes an id, and has its events sent to owner.
func (c *cmSetup) makeID(owner cmOwner, newID func() (verbs.CMID, error)) (verbs.CMID, error) {
	c.making.Add(1)
	id, err := newID()
	c.loop.Post(func() {
		if err == nil {
			c.owners[id] = owner
		}
		c.making.Add(-1)
		early := c.early
		c.early = nil
		for _, event := range early {
			c.dispatch(event)
		}
	})
	return id, err
}

// closeID is a control call.
func (c *cmSetup) closeID(id verbs.CMID) {
	id.Close()
	c.loop.Post(func() { delete(c.owners, id) })
}

func (c *cmSetup) trafficClass() uint8 { return c.network.route(verbs.Endpoint{}, 0, 0).TrafficClass }
