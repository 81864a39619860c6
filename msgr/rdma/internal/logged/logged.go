// Package logged writes the work request log. It wraps a device, and watches
// what is posted and polled without changing any of it. So a stack whose log is
// off does no work for it at all, and every provider has one. The requests of
// memory windows are not logged.
package logged

import (
	"sync"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// Wrap returns a device that logs its completions in ring.
func Wrap(d verbs.Device, ring *Ring) verbs.Device { return &device{d, ring} }

type device struct {
	verbs.Device
	ring *Ring
}

func (d *device) now() instant {
	now := instant{host: time.Since(d.ring.start)}
	if deviceTime, ok := d.Clock(); ok {
		now.device = deviceTime
	}
	return now
}

func (d *device) CreateCQ(config verbs.CQConfig) (verbs.CQ, error) {
	config.Timestamps = true
	inner, err := d.Device.CreateCQ(config)
	if err != nil {
		return nil, err
	}
	return &cq{CQ: inner, device: d}, nil
}

type cq struct {
	verbs.CQ
	device *device
	qps    sync.Map // of verbs.QPNumber to *qp; control calls change it while Poll runs
	batch  []record // goes into the ring under one lock
}

func (c *cq) Poll(dst []verbs.Completion) (int, error) {
	n, err := c.CQ.Poll(dst)
	if n > 0 {
		c.batch = c.batch[:0]
		for i := range n {
			if q, ok := c.qps.Load(dst[i].QP); ok {
				q.(*qp).completed(&dst[i], c.device.now())
			}
		}
		c.device.ring.add(c.batch)
	}
	return n, err
}

// A receiveQueue is a queue pair's own, or a shared one.
type receiveQueue struct {
	device  *device
	inner   verbs.Receiver
	pending pending
}

func (r *receiveQueue) post(receives []verbs.Receive) (int, error) {
	now := r.device.now()
	n, err := r.inner.PostReceives(receives)
	for i := range n {
		r.pending.push(request{id: receives[i].ID, posted: now})
	}
	return n, err
}

type srq struct {
	verbs.SRQ
	queue receiveQueue
}

func (c *cq) CreateSRQ(depth int) (verbs.SRQ, error) {
	inner, err := c.CQ.CreateSRQ(depth)
	if err != nil {
		return nil, err
	}
	return &srq{inner, receiveQueue{c.device, inner, newPending(depth)}}, nil
}

func (s *srq) PostReceives(receives []verbs.Receive) (int, error) { return s.queue.post(receives) }

type qp struct {
	verbs.QP
	cq     *cq
	number verbs.QPNumber

	sends, reads pending // they share a queue, but complete in no common order
	sendDepth    uint32
	nextIndex    uint32

	receives *receiveQueue
	received uint64
}

func (c *cq) CreateQP(config verbs.QPConfig) (verbs.QP, error) {
	q := &qp{cq: c, sends: newPending(config.SendDepth), reads: newPending(config.SendDepth), sendDepth: uint32(config.SendDepth)}
	if config.SRQ != nil {
		shared := config.SRQ.(*srq)
		config.SRQ, q.receives = shared.SRQ, &shared.queue
	}
	var err error
	if q.QP, err = c.CQ.CreateQP(config); err != nil {
		return nil, err
	}
	if q.receives == nil {
		q.receives = &receiveQueue{c.device, q.QP, newPending(config.ReceiveDepth)}
	}
	q.number = q.Endpoint().QP
	c.qps.Store(q.number, q)
	return q, nil
}

func (q *qp) Close() error {
	q.cq.qps.Delete(q.number)
	return q.QP.Close()
}

func (q *qp) PostReceives(receives []verbs.Receive) (int, error) { return q.receives.post(receives) }

func (q *qp) PostSends(sends []verbs.Send) (int, error) {
	now := q.cq.device.now()
	n, err := q.QP.PostSends(sends)
	for i := range n {
		send := &sends[i]
		bytes := len(send.Inline)
		for _, segment := range send.Segments {
			bytes += len(segment.Bytes)
		}
		q.sends.push(request{id: send.ID, posted: now, index: q.takeIndex(), bytes: uint32(bytes), unsignalled: !send.Signalled})
	}
	return n, err
}

func (q *qp) PostReads(reads []verbs.Read) (int, error) {
	now := q.cq.device.now()
	n, err := q.QP.PostReads(reads)
	for i := range n {
		q.reads.push(request{id: reads[i].ID, posted: now, index: q.takeIndex(), bytes: uint32(len(reads[i].Into.Bytes))})
	}
	return n, err
}

func (q *qp) takeIndex() uint32 {
	index := q.nextIndex
	if q.nextIndex++; q.nextIndex == q.sendDepth {
		q.nextIndex = 0
	}
	return index
}

// completed logs the request that c ends. A failure does not say what kind that
// was, so it is looked for in every queue.
func (q *qp) completed(c *verbs.Completion, now instant) {
	mayBe := func(op verbs.Op) bool { return c.Op == op || c.Status != verbs.Success }

	if mayBe(verbs.OpSend) {
		if before, found := q.sends.find(c); found {
			for range before {
				q.log(verbs.OpSend, q.sends.pop(), now).unsignalled = true
			}
			q.log(verbs.OpSend, q.sends.pop(), now).end(c)
			return
		}
	}
	if mayBe(verbs.OpRead) {
		if read, found := q.reads.take(c); found {
			q.log(verbs.OpRead, read, now).end(c)
			return
		}
	}
	if mayBe(verbs.OpReceive) {
		if receive, found := q.receives.pending.take(c); found {
			q.received++
			r := q.log(verbs.OpReceive, receive, now)
			r.id = q.received
			r.end(c)
		}
	}
}

// log adds a record to the batch, for the caller to finish.
func (q *qp) log(op verbs.Op, r request, now instant) *record {
	q.cq.batch = append(q.cq.batch, record{qp: q.number, op: op, id: uint64(r.index), bytes: r.bytes, posted: r.posted, polled: now})
	return &q.cq.batch[len(q.cq.batch)-1]
}

// end adds what a request's own completion says.
func (r *record) end(c *verbs.Completion) {
	if r.status = c.Status; c.Status != verbs.Success {
		return
	}
	r.deviceCompleted = c.DeviceTime
	if r.op == verbs.OpReceive {
		r.bytes = c.Length
	}
}
