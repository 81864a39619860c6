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
	p.wanted.Store(true)
	p.waiters = append(p.waiters, fn)
	if n > 0 && n <= MaxSize && errors.Is(p.stock(classOf(n), p.ordinaryLimit), ErrExhausted) {
		p.mu.Unlock()
		return
	}
	p.unlockAndWake()
}

// Wait is like [Pool.Get], but waits while the pool is exhausted. An event loop
// must not call it.
func (p *Pool) Wait(ctx context.Context, n int) (Buf, error) {
	for {
		b, err := p.Get(n)
		if !errors.Is(err, ErrExhausted) {
			return b, err
		}
		available := make(chan struct{})
		p.WhenAvailable(n, func() { close(available) })
		select {
		case <-available:
		case <-ctx.Done():
			return Buf{}, errors.Join(err, context.Cause(ctx))
		}
	}
}

func (p *Pool) unlockAndWake() {
	waiters := p.waiters
	if waiters != nil {
		p.waiters = nil
		p.wanted.Store(p.closed)
	}
	p.mu.Unlock()
	for _, fn := range waiters {
		fn()
	}
}
