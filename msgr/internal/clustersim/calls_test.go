package clustersim

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// errSibling is why callers cancel. It is what errgroup gives as the cause, when
// another call of the group did not run.
var errSibling = fmt.Errorf("%w, since: %w", context.Canceled, msgr.ErrNotRun)

// call makes a letter's call, or runs its stream, and gives up when the plan says.
func (c *cluster) call(ctx context.Context, p *process, conn *msgr.Conn, l *letter) {
	if l.givesUp() {
		var stop func()
		ctx, stop = c.impatientContext(ctx, conn, l)
		defer stop()
	}
	end, _ := ctx.Deadline()
	deadline := end
	if l.lag > 0 {
		deadline = slices.MinFunc([]time.Time{end, time.Now().Add(l.timeout)}, time.Time.Compare)
		ctx = lateContext{ctx, deadline}
	}
	c.judge.calling(l, deadline, end)
	if l.stream != nil {
		c.openStream(ctx, p, conn, l)
		return
	}
	m := c.message(p, l)
	var lent []byte
	if len(m.Bufs) > 0 && m.Bufs[0].IsLent() {
		lent = m.Bufs[0].Bytes()
	}
	into := poisoned(l.into)
	if l.into > 0 {
		m.Into = c.lend(into, nil)
	}

	reply, err := conn.Call(ctx, m)
	poison(lent)
	takeBack(m)
	m.Into.Release()
	c.judge.called(l, reply, err)
	if err == nil {
		c.judge.checkPlace(l, reply, into)
		reply.Release()
	} else {
		c.judge.notePoint(l, err, conn.Stats().Calls, !isPoisoned(into))
	}
	c.judge.watch(l, into)
}

// A lateContext ends some time after the deadline that it states.
type lateContext struct {
	context.Context
	deadline time.Time
}

func (c lateContext) Deadline() (time.Time, bool) { return c.deadline, true }

// impatientContext returns a context that ends as the plan says.
func (c *cluster) impatientContext(ctx context.Context, conn *msgr.Conn, l *letter) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	giveUp := func() { cancel(errSibling) }
	c.judge.cancelBy(l, sync.OnceFunc(func() {
		if l.dither == 0 {
			giveUp()
		} else {
			time.AfterFunc(l.dither, giveUp)
		}
	}))
	unwatch := context.AfterFunc(ctx, func() { c.judge.gaveUp(l) })
	if l.timeout == 0 {
		return ctx, func() { unwatch(); giveUp() }
	}
	timer := time.AfterFunc(l.timeout+l.lag-1, func() {
		c.judge.aboutToGiveUp(l, conn.Stats().Calls)
		if l.cancels {
			giveUp()
		}
	})
	release := giveUp
	if !l.cancels {
		ctx, release = context.WithTimeout(ctx, l.timeout+l.lag)
	}
	return ctx, func() { unwatch(); timer.Stop(); release(); giveUp() }
}

// lend lends memory, and has the judge see that it comes back.
func (c *cluster) lend(memory []byte, back func([]byte)) chunkpool.Buf {
	c.judge.loans.Add(1)
	return chunkpool.Lend(memory, func() {
		if back != nil {
			back(memory)
		}
		c.judge.loans.Add(-1)
	})
}

// spendTime is a handler's work. It returns the context's error if that cuts it short.
func (c *cluster) spendTime(ctx context.Context, l *letter) error {
	switch {
	case l.hangs:
		time.Sleep(thawTime - c.judge.now())
	case l.outwaits:
		err := sleep(ctx, promptly)
		c.judge.outwaited(l, err)
		return err
	case l.heeds:
		return sleep(ctx, l.work)
	}
	time.Sleep(l.work)
	return nil
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}

// poisonText is in no letter.
var poisonText = []byte("POISONED")

var allPoison = bytes.Repeat(poisonText, mib/len(poisonText))

func poison(b []byte)          { copy(b, allPoison) }
func poisoned(n int) []byte    { return bytes.Clone(allPoison[:n]) }
func isPoisoned(b []byte) bool { return bytes.HasPrefix(allPoison, b) }

func isContextError(err error) bool {
	return errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
}
