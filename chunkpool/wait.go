package chunkpool

import (
	"context"
	"errors"
)

// WhenAvailable calls fn once, as soon as a Get of n bytes is worth trying
// again. It may call it at once, or from whichever goroutine releases a chunk,
// so fn should only post work or signal. The pool keeps one entry for each
// call: do not ask again before fn has run.
func (p *Pool) WhenAvailable(n int, fn func()) {
	p.mu.Lock()
	p.waiters = append(p.waiters, fn)
	p.unlockWanting(n)
}

// available is WhenAvailable for callers that may give up. They share one entry,
// so those that do leave nothing behind.
func (p *Pool) available(n int) <-chan struct{} {
	p.mu.Lock()
	defer p.unlockWanting(n)
	if p.woken == nil {
		woken := make(chan struct{})
		p.woken, p.waiters = woken, append(p.waiters, func() { close(woken) })
	}
	return p.woken
}

// unlockWanting leaves the waiters waiting, unless n bytes are to be had now.
func (p *Pool) unlockWanting(n int) {
	p.wanted.Store(true)
	if n > 0 && n <= MaxSize && errors.Is(p.stock(classOf(n), p.ordinaryLimit), ErrExhausted) {
		p.mu.Unlock()
		return
	}
	p.unlockAndWake()
}

// Wait is like [Pool.Get], but waits while the pool is exhausted. An event loop
// must not call it.
func (p *Pool) Wait(ctx context.Context, n int) (Buf, error) { return cleared(p.WaitUncleared(ctx, n)) }

// WaitUncleared is to [Pool.Wait] as [Cache.GetUncleared] is to Get.
func (p *Pool) WaitUncleared(ctx context.Context, n int) (Buf, error) {
	for {
		b, err := p.GetUncleared(n)
		if !errors.Is(err, ErrExhausted) {
			return b, err
		}
		select {
		case <-p.available(n):
		case <-ctx.Done():
			return Buf{}, errors.Join(err, context.Cause(ctx))
		}
	}
}

func (p *Pool) unlockAndWake() {
	waiters := p.waiters
	if waiters != nil {
		p.waiters, p.woken = nil, nil
		p.wanted.Store(p.closed)
	}
	p.mu.Unlock()
	for _, fn := range waiters {
		fn()
	}
}
