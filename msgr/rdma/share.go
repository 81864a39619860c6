package rdma

import "time"

const (
	// spareCredits is what the sockets of a queue may have above their floors,
	// all together.
	spareCredits = 256
	// rebalanceInterval is the least time between two rebalancings.
	rebalanceInterval = 20 * time.Millisecond
)

// spare shares out a queue's credits above the floors. A socket whose peer runs
// low doubles its window. When one cannot, the queue rebalances: busy sockets get
// equal shares, and idle ones are asked to give back what they have.
type spare struct {
	total, free int
	share       int // the most for one socket
	rebalanced  time.Time
}

func newSpare(total int) spare { return spare{total: total, free: total, share: total} }

// lendCredits takes n credits from the spare ones, or if n is negative gives some back.
func (q *queue) lendCredits(n int) {
	q.spare.free -= n
	q.counts.extraCredits.Add(int64(n))
}

// grow widens the window of a socket whose peer has run low.
func (q *queue) grow(s *socket) {
	f := &s.flow
	f.low = false
	want := min(f.window, q.device.maxCredits-f.window)
	if want <= 0 || q.device.memory.short() {
		return
	}
	n := min(want, q.spare.free, floorCredits+q.spare.share-f.window)
	if n > 0 {
		q.lendCredits(n)
		f.grow(n)
	}
	if now := q.worker.loop.Now(); n < want && now.Sub(q.spare.rebalanced) >= rebalanceInterval {
		q.spare.rebalanced = now
		q.rebalance()
	}
}

func (q *queue) rebalance() {
	busy := 0
	for _, s := range q.sockets {
		if s.flow.active {
			busy++
		}
	}
	q.spare.share = max(q.spare.total/max(busy, 1), 1)
	for _, s := range q.sockets {
		f := &s.flow
		switch {
		case f.active:
			f.target = min(f.target, floorCredits+q.spare.share)
		case f.window > f.floor:
			f.target, f.recall = floorCredits, f.data.granted+f.data.owed > floorCredits
			s.scheduleUpkeep()
		}
		f.active = false
	}
}
