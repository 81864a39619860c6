//go:build linux

package played

import (
	"sync"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// A cq has the lock that lets control calls overlap data calls, as they may on a card
// and may not on shared memory.
type cq struct {
	verbs.CQ
	card *Card
	mu   sync.Mutex
}

// data and control start a call of their kind, and return the function that ends it.
func (c *cq) data() (end func()) {
	c.mu.Lock()
	return c.mu.Unlock
}

func (c *cq) control(call Call) (end func()) {
	c.card.control(call)
	return c.data()
}

func (c *cq) Poll(dst []verbs.Completion) (int, error) {
	defer c.data()()
	return c.CQ.Poll(dst)
}

func (c *cq) Arm() error {
	defer c.data()()
	return c.CQ.Arm()
}

func (c *cq) Disarm() {
	defer c.data()()
	c.CQ.Disarm()
}

func (c *cq) Acknowledge() {
	defer c.data()()
	c.CQ.Acknowledge()
}

func (c *cq) Close() error {
	defer c.control("CQ.Close")()
	return c.CQ.Close()
}

type srq struct {
	verbs.SRQ
	cq *cq
}

func (c *cq) CreateSRQ(depth int) (verbs.SRQ, error) {
	defer c.control("CQ.CreateSRQ")()
	inner, err := c.CQ.CreateSRQ(depth)
	if err != nil {
		return nil, err
	}
	return &srq{inner, c}, nil
}

func (s *srq) PostReceives(receives []verbs.Receive) (int, error) {
	defer s.cq.data()()
	return s.SRQ.PostReceives(receives)
}

func (s *srq) Close() error {
	defer s.cq.control("SRQ.Close")()
	return s.SRQ.Close()
}

type qp struct {
	verbs.QP
	cq           *cq
	exposeAccess verbs.Access
}

func (c *cq) CreateQP(config verbs.QPConfig) (verbs.QP, error) {
	defer c.control("CQ.CreateQP")()
	if shared, ok := config.SRQ.(*srq); ok {
		config.SRQ = shared.SRQ
	}
	inner, err := c.CQ.CreateQP(config)
	if err != nil {
		return nil, err
	}
	q := &qp{QP: inner, cq: c}
	if config.RelaxedOrdering {
		q.exposeAccess = verbs.RelaxedOrdering
	}
	return q, nil
}

func (q *qp) PostReceives(receives []verbs.Receive) (int, error) {
	defer q.cq.data()()
	return q.QP.PostReceives(receives)
}

func (q *qp) PostSends(sends []verbs.Send) (int, error) {
	defer q.cq.data()()
	return q.QP.PostSends(sends)
}

func (q *qp) PostReads(reads []verbs.Read) (int, error) {
	defer q.cq.data()()
	return q.QP.PostReads(reads)
}

func (q *qp) Connect(route verbs.Route) error {
	defer q.cq.control("QP.Connect")()
	return q.QP.Connect(route)
}

func (q *qp) Expose(mem verbs.Memory) (verbs.Exposure, error) {
	defer q.cq.control("QP.Expose")()
	note(q.cq.card, &q.cq.card.accesses, q.exposeAccess)
	return q.QP.Expose(mem)
}

func (q *qp) Revoke(e verbs.Exposure) error {
	defer q.cq.control("QP.Revoke")()
	return q.QP.Revoke(e)
}

func (q *qp) Fail() error {
	defer q.cq.control("QP.Fail")()
	return q.QP.Fail()
}

func (q *qp) Close() error {
	defer q.cq.control("QP.Close")()
	return q.QP.Close()
}

type window struct {
	verbs.Window
	cq *cq
}

func (q *qp) NewWindow() (verbs.Window, error) {
	defer q.cq.control("QP.NewWindow")()
	inner, err := q.QP.NewWindow()
	if err != nil {
		return nil, err
	}
	return &window{inner, q.cq}, nil
}

func (w *window) Bind(id verbs.RequestID, part []byte, in verbs.Registration) (verbs.Remote, error) {
	defer w.cq.data()()
	return w.Window.Bind(id, part, in)
}

func (w *window) Invalidate(id verbs.RequestID) error {
	defer w.cq.data()()
	return w.Window.Invalidate(id)
}

func (w *window) Close() error {
	defer w.cq.control("Window.Close")()
	return w.Window.Close()
}
