package clustersim

import (
	"cmp"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// weigh holds what a messenger has queued to the formula of docs/delivery.md.
func (j *judge) weigh(p *process) {
	stats, plan := p.Stats(), j.plan
	largest := max(plan.largest, len(failureText))
	check := func(what string, held, limit msgr.Throttle, perConn int) {
		const levels = 7
		// No default is more than an eighth of the pool.
		most := cmp.Or(limit.Bytes, plan.poolBytes/8)*33/10 + levels*largest + int(stats.CreatedConns)*levels*perConn
		if held.Bytes > most {
			j.fail("%v holds %d bytes %s, and the formula allows %d", p, held.Bytes, what, most)
		}
	}
	check("to send", stats.SendQueue, plan.send, largest)
	check("received", stats.ReceiveQueue, plan.receive, 16*kib)
}
