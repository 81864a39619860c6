// Package dial has what a messenger needs before it has a socket: the forms of an address, and
// how long to leave one alone after a dial to it has failed.
package dial

import (
	"maps"
	"math/rand/v2"
	"time"
)

const (
	// MaxRest bounds a rest, since calls fail throughout one even if the peer has come back.
	MaxRest = time.Second
	// memory is how long after its rest a failure still counts towards the next.
	memory = 10 * time.Second
	// maxFailures bounds the addresses that are remembered.
	maxFailures = 1 << 14
)

// Backoff remembers the addresses whose last dial failed, each with the C that made it. The first
// failure earns no rest. From the second on, the rest doubles from Least to Most, less up to half
// for jitter. The caller locks.
type Backoff[C any] struct {
	Least, Most time.Duration
	failures    map[string]failure[C]
	sweepAt     int
}

type failure[C any] struct {
	conn C
	at   time.Time
	// rest is this failure's, and next is that of the next before jitter.
	rest, next time.Duration
}

func (f failure[C]) forgotten() bool { return time.Since(f.at) > f.rest+memory }

// Failed notes that a dial has failed.
func (b *Backoff[C]) Failed(addr string, conn C) {
	if len(b.failures) >= b.sweepAt {
		maps.DeleteFunc(b.failures, func(_ string, f failure[C]) bool { return f.forgotten() })
		if b.failures == nil || len(b.failures) >= maxFailures {
			b.failures = map[string]failure[C]{}
		}
		b.sweepAt = 2 * len(b.failures)
	}
	var rest time.Duration
	if last, ok := b.failures[addr]; ok && !last.forgotten() {
		rest = last.next
	}
	b.failures[addr] = failure[C]{conn, time.Now(), rest - rand.N(rest/2+1), min(max(2*rest, b.Least), b.Most, MaxRest)}
}

// Succeeded forgets an address's failures.
func (b *Backoff[C]) Succeeded(addr string) { delete(b.failures, addr) }

// EndRest lets an address be dialled at once. Its failures still count.
func (b *Backoff[C]) EndRest(addr string) {
	if f, ok := b.failures[addr]; ok {
		f.rest = 0
		b.failures[addr] = f
	}
}

// Last returns the last failure at an address, how long ago it was, and whether its rest goes on.
func (b *Backoff[C]) Last(addr string) (conn C, ago time.Duration, resting bool) {
	f, ok := b.failures[addr]
	if !ok {
		return conn, 0, false
	}
	ago = time.Since(f.at)
	return f.conn, ago, ago < f.rest
}

// All yields the last failure of each address that is still remembered.
func (b *Backoff[C]) All(yield func(C) bool) {
	for _, f := range b.failures {
		if !f.forgotten() && !yield(f.conn) {
			return
		}
	}
}
