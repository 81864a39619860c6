package peers

import (
	"slices"
	"sync"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

const (
	// firstDelay is for a kind of read that has yet to be timed. Below minDelay, hedges would only
	// answer the scheduler's noise.
	firstDelay, minDelay = 50 * time.Millisecond, time.Millisecond
	// A delay comes from so many samples, and is worked out again after every reviewEvery.
	delaySamples, reviewEvery = 200, 16
	// maxKinds bounds the delays of a set. Further kinds share one.
	maxKinds = 256
)

// A kind is reads that should take about as long as each other.
type kind struct {
	messageType msgr.MessageType
	name        string
}

// delays has a delay for each kind of read.
type delays struct {
	mu     sync.RWMutex
	byKind map[kind]*delay
	others delay
}

func (ds *delays) of(k kind) *delay {
	ds.mu.RLock()
	d := ds.byKind[k]
	ds.mu.RUnlock()
	if d != nil {
		return d
	}
	ds.mu.Lock()
	defer ds.mu.Unlock()
	switch {
	case ds.byKind[k] != nil:
	case len(ds.byKind) == maxKinds:
		return &ds.others
	case ds.byKind == nil:
		ds.byKind = map[kind]*delay{k: {}}
	default:
		ds.byKind[k] = &delay{}
	}
	return ds.byKind[k]
}

// A delay is how long to wait before hedging: half as long again as the 95th percentile of recent attempts.
type delay struct {
	learnt atomicDuration

	mu      sync.Mutex
	samples [delaySamples]time.Duration
	count   int
}

func (d *delay) get() time.Duration {
	if learnt := d.learnt.get(); learnt != 0 {
		return learnt
	}
	return firstDelay
}

func (d *delay) add(sample time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.samples[d.count%delaySamples] = sample
	if d.count++; d.count < reviewEvery || d.count%reviewEvery == 0 || sample > d.get() {
		all := d.samples
		sorted := all[:min(d.count, delaySamples)]
		slices.Sort(sorted)
		d.learnt.set(max(sorted[len(sorted)*95/100]*3/2, minDelay))
	}
}
