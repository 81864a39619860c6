package logged

import (
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/fifo"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// A request has been posted, and not yet logged.
type request struct {
	id          verbs.RequestID
	posted      instant
	index       uint32 // in the send queue
	bytes       uint32
	unsignalled bool
}

// pending is the requests of one queue, oldest first.
type pending struct {
	requests fifo.Queue[request]
	// limit is more than the queue can hold. It is reached only if completions
	// never come, as when a queue pair is destroyed while it holds a shared
	// receive, and the oldest request is then forgotten.
	limit int
}

func newPending(depth int) pending { return pending{limit: 2 * max(depth, 1)} }

func (p *pending) push(r request) {
	if p.requests.Len() == p.limit {
		p.requests.Drop()
	}
	*p.requests.Add() = r
}

func (p *pending) pop() request {
	r := *p.requests.At(0)
	p.requests.Drop()
	return r
}

// find returns the place of the oldest request that c can have ended. As a rule
// that is the first, or the first that is signalled.
func (p *pending) find(c *verbs.Completion) (i int, found bool) {
	for i := range p.requests.Len() {
		if r := p.requests.At(i); r.id == c.ID && (!r.unsignalled || c.Status != verbs.Success) {
			return i, true
		}
	}
	return 0, false
}

// take removes the request that c ends, and leaves those before it.
func (p *pending) take(c *verbs.Completion) (r request, found bool) {
	i, found := p.find(c)
	if !found {
		return r, false
	}
	r = *p.requests.At(i)
	for ; i > 0; i-- {
		*p.requests.At(i) = *p.requests.At(i - 1)
	}
	p.requests.Drop()
	return r, true
}
