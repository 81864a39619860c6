package msgr

import (
	"cmp"
	"context"
	"fmt"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
)

var errSlowPeer = fmt.Errorf("%w: too many replies wait for slow peers, and this conn has moved least", ErrQueueFull)

// A loan is a sender that waits, with its own memory, until the session has finished with its message.
type loan struct {
	conn   *Conn
	ticket *proto.Ticket
	signal eventloop.Signal
	// cause is why it was withdrawn. The loop sets it, before the signal.
	cause error
	done  bool
}

func newLoan(c *Conn, p *posting) *loan {
	l := &loan{conn: c}
	if p.call != nil { // By its ticket a call withdraws its request, and knows whether that has left.
		l.ticket = &p.call.ticket
	} else {
		l.ticket = &proto.Ticket{}
	}
	l.ticket.Done = func() {
		l.done = true
		c.worker.loop.Fire(&l.signal)
	}
	return l
}

// await returns when the memory is its owner's again. An error means that the message was not sent.
func (l *loan) await(ctx context.Context, p *posting) error {
	c, r := l.conn, p.request()
	var fail func()
	if p.stream == nil {
		fail = func() { l.withdraw(errSlowPeer) }
	}
	defer r.beginWait(fail).End()
	if r != nil && ctx != context.Context((*requestContext)(r)) {
		defer context.AfterFunc((*requestContext)(r), func() { l.withdraw(r.whyAbandoned()) })()
	}
	if c.worker.loop.Await(ctx, &l.signal, c.driver.service) != nil {
		l.withdraw(causeOf(ctx))
		_ = c.worker.loop.Await(context.Background(), &l.signal, nil) // It cannot fail.
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.loans--; p.stream != nil && p.stream.out.loan == l {
		p.stream.out.loan = nil
	}
	if l.ticket.Seq() != 0 {
		return nil
	}
	if p.kind.IsAnswer() {
		r.answered = false
	}
	return cmp.Or(l.cause, c.checkLocked(p), errCallerGaveUp)
}

// withdraw ends the wait soon. Any goroutine may call it.
func (l *loan) withdraw(cause error) {
	l.conn.mu.Lock()
	defer l.conn.mu.Unlock()
	l.withdrawLocked(cause)
}

func (l *loan) withdrawLocked(cause error) {
	c := l.conn
	c.mail.errands = append(c.mail.errands, func(now proto.Time) {
		if !l.done {
			l.cause = cause
			c.driver.session.Withdraw(now, l.ticket, true)
		}
	})
	c.driver.service.Post()
}
