package clustersim

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// A workerID numbers a plan's workers.
type workerID int

// noWorker sends what handlers send, which has no order.
const noWorker workerID = -1

// failureText is a failing handler's error. Some plans allow no message that long.
var failureText = strings.Repeat("the disk is on fire. ", 45)

func (c *cluster) work(id workerID, w worker) {
	private := map[nodeID]*msgr.Conn{}
	for _, l := range w.letters {
		time.Sleep(l.pause)
		p := c.nodes[w.node].process.Load()
		conn := private[l.to]
		if conn == nil || conn.Err() != nil || c.judge.owner(conn) != p {
			conn = c.connect(p, l.to, w.private)
		}
		if w.private {
			private[l.to] = conn
		}
		if conn != nil {
			c.post(context.Background(), p, id, conn, l)
		}
	}
}

// connect returns nil if the process is stopping.
func (c *cluster) connect(p *process, to nodeID, private bool) *msgr.Conn {
	connect := p.Connect
	if private {
		connect = p.ConnectNew
	}
	conn, err := connect(to.addr(0).String())
	c.judge.connected(p, to, conn, err)
	return conn
}

// post sends a letter, and if it is a call, waits for its end.
func (c *cluster) post(ctx context.Context, p *process, by workerID, conn *msgr.Conn, l *letter) {
	if l.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, l.timeout)
		defer cancel()
	}
	m := c.message(p, l)
	defer releaseBufs(m)
	c.judge.sending(l, by, p, conn)
	switch l.way {
	case byCall:
		reply, err := conn.Call(ctx, m)
		c.judge.called(l, reply, err)
		if err == nil {
			reply.Release()
		}
	case byTrySend:
		c.judge.sent(l, conn.TrySend(m))
	default:
		c.judge.sent(l, conn.Send(ctx, m))
	}
}

func (c *cluster) message(p *process, l *letter) *msgr.Message {
	m := &msgr.Message{Type: l.kind, Version: l.id, Priority: l.priority, Front: l.body[0], Middle: l.body[1], Data: l.body[2]}
	if len(m.Data) == 0 {
		return m
	}
	switch l.memory {
	case inSlice:
	case inPool:
		if buf, err := p.Pool().Get(len(m.Data)); err == nil {
			copy(buf.Bytes(), m.Data)
			m.Data, m.Bufs = nil, []chunkpool.Buf{buf}
		}
	case lent:
		c.judge.loans.Add(1)
		m.Data, m.Bufs = nil, []chunkpool.Buf{chunkpool.Lend(m.Data, func() { c.judge.loans.Add(-1) })}
	}
	return m
}

func releaseBufs(m *msgr.Message) {
	for _, buf := range m.Bufs {
		buf.Release()
	}
}

func (c *cluster) dispatcher(p *process) msgr.Dispatcher {
	handler := msgr.DispatcherFunc(func(ctx context.Context, m *msgr.Message) error {
		conn, l := m.Conn(), c.judge.dispatching(p, m)
		defer c.judge.dispatched(conn)
		if l == nil {
			return nil
		}
		if !l.retained {
			return c.handle(ctx, p, l, m)
		}
		m.Retain()
		c.retainers.Go(func() {
			defer m.Release()
			_ = c.handle(ctx, p, l, m) // Release fails the call, if it has had no reply.
		})
		return nil
	})
	var mux msgr.Mux
	mux.Handle(typeQueued, handler)
	mux.Handle(typeFast, msgr.Fast(handler))
	return &mux
}

func (c *cluster) handle(ctx context.Context, p *process, l *letter, m *msgr.Message) error {
	defer c.judge.handled(l, m)
	time.Sleep(l.work)
	if next := l.forward; next != nil {
		if conn := c.connect(p, next.to, false); conn != nil {
			c.post(ctx, p, noWorker, conn, next)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, retainerPatience)
	defer cancel()
	switch {
	case l.echo != nil:
		echo := c.message(p, l.echo)
		defer releaseBufs(echo)
		c.judge.sending(l.echo, noWorker, p, m.Conn())
		c.judge.sent(l.echo, m.Reply(ctx, echo))
	case l.way != byCall || l.ending == forgets:
	case l.ending == fails:
		return errors.New(failureText)
	default:
		err := m.Reply(ctx, &msgr.Message{Version: l.id, CompatVersion: answerMark, Front: l.answer[0], Middle: l.answer[1], Data: l.answer[2]})
		c.judge.replied(l, err)
		return err
	}
	return nil
}

// answerMark is the CompatVersion of the reply to a call.
const answerMark = 1
