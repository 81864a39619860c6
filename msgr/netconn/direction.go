package netconn

import (
	"context"
	"errors"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// epoch lets a deadline be one atomic number on the monotonic clock.
var epoch = time.Now()

// A direction turns a socket's reads, or its writes, into calls that block. The
// caller lends its slice to the loop, and waits until the loop is done with it.
type direction struct {
	conn    *Conn
	step    func([]byte) (int, error) // moves some bytes, or would block
	cleanUp func()

	turn     sync.Mutex   // held for the whole of a call
	deadline atomic.Int64 // since epoch; zero for none
	active   atomic.Bool  // the loop has the call

	// The caller's until start runs and after done fires; the loop's between.
	buf []byte
	n   int
	err error

	start, again *eventloop.Task
	timer        *eventloop.Timer
	done         eventloop.Signal
}

func (d *direction) init(c *Conn, step func([]byte) (int, error), cleanUp func()) {
	d.conn, d.step, d.cleanUp = c, step, cleanUp
	d.start = c.loop.NewTask(func() {
		d.active.Store(true)
		d.advance()
	})
	d.again, d.timer = c.loop.NewTask(d.advance), c.loop.NewTimer(d.advance)
}

func (d *direction) do(p []byte) (int, error) {
	d.turn.Lock()
	defer d.turn.Unlock()
	if d.conn.closed.Load() {
		return 0, net.ErrClosed
	}
	d.buf, d.n = p, 0
	_ = d.conn.loop.Await(context.Background(), &d.done, d.start) // Only a context could fail it.
	d.buf = nil
	return d.n, d.err
}

// advance takes the call, if there is one, as far as it will go.
func (d *direction) advance() {
	if !d.active.Load() {
		return
	}
	deadline := time.Duration(d.deadline.Load())
	switch {
	case d.conn.closed.Load():
		d.finish(net.ErrClosed)
	case deadline != 0 && deadline <= time.Since(epoch):
		d.finish(os.ErrDeadlineExceeded)
	default:
		n, err := d.step(d.buf[d.n:])
		if d.n += n; !errors.Is(err, msgr.ErrWouldBlock) {
			d.finish(err)
		} else if deadline != 0 {
			d.timer.ResetAt(epoch.Add(deadline))
		}
	}
}

func (d *direction) finish(err error) {
	d.timer.Stop()
	d.cleanUp()
	d.err = err
	d.active.Store(false)
	d.conn.loop.Fire(&d.done)
}

func (d *direction) setDeadline(t time.Time) error {
	if d.conn.closed.Load() {
		return net.ErrClosed
	}
	var deadline time.Duration
	if !t.IsZero() {
		deadline = max(t.Sub(epoch), 1)
	}
	if d.deadline.Store(int64(deadline)); d.active.Load() {
		d.again.Post()
	}
	return nil
}

func (d *direction) waitIdle() {
	d.turn.Lock()
	defer d.turn.Unlock()
}
