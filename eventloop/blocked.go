package eventloop

import (
	"sync"
	"time"
)

// At its slowest sysmon misses every wait for a disk, so it would stay there while handlers took turns.
// Rousing it idles a processor for up to 20 ms. So that is done only once work has blocked for lossToRouse
// within lossWindow, and at most each rouseGap. One pause, which may be the collector's or the kernel's,
// counts for no more than mostLoss.
const (
	lossToRouse = 10 * time.Millisecond
	mostLoss    = 2 * time.Millisecond
	lossWindow  = 100 * time.Millisecond
	rouseGap    = time.Second
)

// A lossTally adds up the time for which work has been blocked.
type lossTally struct {
	mu    sync.Mutex
	since time.Time
	lost  time.Duration
}

var processLoss lossTally

// add reports whether to rouse sysmon.
func (t *lossTally) add(now time.Time, took time.Duration) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if now.Before(t.since) {
		return false
	}
	if now.Sub(t.since) > lossWindow {
		t.since, t.lost = now, 0
	}
	if t.lost += min(took, mostLoss); t.lost < lossToRouse {
		return false
	}
	t.since, t.lost = now.Add(rouseGap), 0
	return true
}

// Blocked says that work from this loop has taken so long, perhaps in a system call, while more was
// waiting for a processor. Any goroutine may call it.
func (l *Loop) Blocked(took time.Duration) {
	if l.epoll != nil && processLoss.add(time.Now(), took) {
		rouseSysmon()
	}
}
