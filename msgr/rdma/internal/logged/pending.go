package logged

import "github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"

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
	slots []request // a power of two of them
	head  int
	count int
	// limit is more than the queue can hold. It is reached only if completions
	// never come, as when a queue pair is destroyed while it holds a shared
	// receive, and the oldest request is then forgotten.
	limit int
}

func newPending(depth int) pending { return pending{limit: 2 * max(depth, 1)} }

func (p *pending) at(i int) *request { return &p.slots[(p.head+i)&(len(p.slots)-1)] }

func (p *pending) push(r request) {
	if p.count == p.limit {
		p.pop()
	}
	if p.count == len(p.slots) {
		slots := make([]request, max(2*p.count, 4))
		for i := range p.count {
			slots[i] = *p.at(i)
		}
		p.slots, p.head = slots, 0
	}
	*p.at(p.count) = r
	p.count++
}

func (p *pending) pop() request {
	r := *p.at(0)
	p.head, p.count = p.head+1, p.count-1
	return r
}

// find returns the place of the oldest request that c can have ended. As a rule
// that is the first, or the first that is signalled.
func (p *pending) find(c *verbs.Completion) (i int, found bool) {
	for i := range p.count {
		if r := p.at(i); r.id == c.ID && (!r.unsignalled || c.Status != verbs.Success) {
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
	r = *p.at(i)
	for ; i > 0; i-- {
		*p.at(i) = *p.at(i - 1)
	}
	p.pop()
	return r, true
}
