package clustersim

import (
	"bytes"
	"context"
	"strings"
	"time"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// A sender is a goroutine whose messages have an order: a worker, or one letter's handler.
type sender struct {
	worker   int
	handling *letter
}

// failureText is a failing handler's error. Some plans allow no message that long.
var failureText = strings.Repeat("the disk is on fire. ", 45)

func (c *cluster) work(id sender, w worker) {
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
func (c *cluster) post(ctx context.Context, p *process, by sender, conn *msgr.Conn, l *letter) {
	c.judge.sending(l, by, p, conn)
	if l.way == byCall {
		c.call(ctx, p, conn, l)
		return
	}
	if l.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, l.timeout)
		defer cancel()
	}
	m := c.message(p, l)
	defer takeBack(m)
	if l.way == byTrySend {
		c.judge.sent(l, conn.TrySend(m))
	} else {
		c.judge.sent(l, conn.Send(ctx, m))
	}
}

// message makes a letter's message, in memory that is poisoned as soon as it is the
// application's again. So a messenger that reads it too late sends the wrong bytes.
func (c *cluster) message(p *process, l *letter) *msgr.Message {
	m := l.body.message()
	m.Type, m.Version, m.Priority, m.Metadata = l.kind, l.id, l.priority, l.metadata
	data := m.Data
	if len(data) == 0 {
		return m
	}
	switch l.memory {
	case inSlice:
	case inPool:
		if buf, err := p.Pool().Get(len(data)); err == nil {
			copy(buf.Bytes(), data)
			m.Data, m.Bufs = nil, []chunkpool.Buf{buf}
		}
	case lent:
		m.Data, m.Bufs = nil, []chunkpool.Buf{c.lend(data, poison)}
	}
	return m
}

func (b body) message() *msgr.Message {
	return &msgr.Message{Front: bytes.Clone(b[0]), Middle: bytes.Clone(b[1]), Data: bytes.Clone(b[2])}
}

// takeBack does what an application may with a message, once sending it has returned.
func takeBack(m *msgr.Message) {
	poison(m.Front)
	poison(m.Middle)
	poison(m.Data)
	for _, buf := range m.Bufs {
		buf.Release()
	}
}

func (c *cluster) dispatcher(p *process) msgr.Dispatcher {
	handler := msgr.DispatcherFunc(func(ctx context.Context, m *msgr.Message) error {
		l := c.judge.dispatching(p, m)
		defer c.judge.dispatched(m.Conn(), m.Type)
		if l == nil {
			return nil
		}
		if l.way == byCall {
			c.judge.advance(l, inHandler)
		}
		c.judge.serving(ctx, l)
		if !l.retained {
			return c.handle(ctx, p, l, m)
		}
		m.Retain()
		c.retainers.Go(func() {
			defer m.Release()
			if err := c.handle(ctx, p, l, m); err != nil {
				m.Fail(err)
			}
		})
		return nil
	})
	var mux msgr.Mux
	mux.Handle(typeQueued, handler)
	mux.Handle(typeFast, msgr.Fast(handler))
	mux.Handle(typeConcurrent, msgr.Concurrent(c.slots, handler))
	return &mux
}

func (c *cluster) handle(ctx context.Context, p *process, l *letter, m *msgr.Message) error {
	defer c.judge.handled(ctx, l, m)
	if err := c.spendTime(ctx, l); err != nil {
		c.judge.stopped(l, err)
		return err
	}
	c.auditor.hasten()
	for _, next := range l.onward {
		if conn := c.connect(p, next.to, false); conn != nil {
			c.post(ctx, p, sender{handling: l}, conn, next)
		}
	}
	if l.stream != nil {
		err := c.serveStream(m, l)
		c.judge.streamServed(l, err)
		if err != nil {
			c.judge.replied(l, err)
			return err
		}
	}
	switch {
	case l.echo != nil:
		ctx, cancel := context.WithTimeout(ctx, l.echo.timeout)
		defer cancel()
		echo := c.message(p, l.echo)
		defer takeBack(echo)
		c.judge.sending(l.echo, sender{handling: l}, p, m.Conn())
		c.judge.sent(l.echo, m.Reply(ctx, echo))
	case l.way != byCall || l.ending == forgets:
	case l.ending == fails:
		return l.failure()
	default:
		answer := l.answer.message()
		answer.Version, answer.CompatVersion, answer.Metadata = l.id, answerMark, l.answerMetadata
		defer takeBack(answer)
		if c.topology == peers && (c.secure || m.Conn().Peer().Addr.Port() == 0) {
			// Perhaps only the peer can bring this conn back. If it has died, a reply may wait until the session expires.
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, 30*liveness)
			defer cancel()
		}
		err := m.Reply(ctx, answer)
		c.judge.replied(l, err)
		c.judge.advance(l, replyQueued)
		return err
	}
	return nil
}

// answerMark is the CompatVersion of the reply to a call.
const answerMark = 1
