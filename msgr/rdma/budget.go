package rdma

import (
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/ibverbs"
)

// A priority is how many eighths of the budget a registration may bring into use.
type priority int

const (
	// optional is for a region that is only sent from or READ into. It stays
	// registered, and a copy would do instead.
	optional priority = 4
	// transient is for memory that is registered for one transfer.
	transient priority = 6
	// essential is for receive buffers and bounce buffers.
	essential priority = 8

	// Past tight, receive buffers are no longer lent to readers or added to.
	tight priority = 7
)

const (
	unlimited = math.MaxInt / 8
	// After the kernel has refused, it is not asked for more until retryTime.
	retryTime = time.Second
)

// processPinned is what all the stacks of the process have registered. The
// kernel counts it against one limit.
var processPinned atomic.Int64

// A budget bounds the memory that a Network pins. It is safe for concurrent use.
type budget struct {
	memlock   int // the process's limit
	maxPinned int
	tight     atomic.Bool

	mu   sync.Mutex
	used int
	// The kernel refused to go past ceiling, if refused is set, and has not since.
	ceiling int
	refused time.Time
}

// memlockLimit returns how much memory the process may pin.
func memlockLimit() int {
	if limit, limited := ibverbs.MemlockLimit(); limited {
		return int(min(limit, unlimited))
	}
	return unlimited
}

// allows reports whether n more bytes fit. A quarter of the memlock limit is
// left for the device's own queues, and for the application.
func (b *budget) allows(n int, p priority) bool {
	own := b.maxPinned
	if !b.refused.IsZero() && (p == tight || time.Since(b.refused) < retryTime) {
		own = min(own, b.ceiling)
	}
	return b.used+n <= own*int(p)/8 && int(processPinned.Load())+n <= b.memlock/4*3*int(p)/8
}

func (b *budget) charge(n int, p priority) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	ok := b.allows(n, p)
	if ok {
		if b.used+n > b.ceiling {
			b.refused = time.Time{}
		}
		b.add(n)
	} else if p == essential {
		b.tight.Store(true)
	}
	return ok
}

func (b *budget) refund(n int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.add(-n)
}

// refuse is refund for memory that the kernel would not pin.
func (b *budget) refuse(n int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.ceiling, b.refused = b.used-n, time.Now()
	b.add(-n)
}

func (b *budget) add(n int) {
	b.used += n
	processPinned.Add(int64(n))
	b.tight.Store(!b.allows(0, tight))
}

// short reports whether another receive buffer might not get registered.
func (b *budget) short() bool {
	if !b.tight.Load() {
		return false
	}
	b.refund(0) // Another stack may have made room.
	return b.tight.Load()
}

func (b *budget) pinned() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.used
}

// explain returns the error for n bytes that could not be pinned.
func (b *budget) explain(n int) error {
	if used := b.pinned(); used+n > b.maxPinned {
		return fmt.Errorf("cannot pin %s more: %s is pinned, and Stack.MaxPinned is %s; raise it: %w",
			kib(n), kib(used), kib(b.maxPinned), syscall.ENOMEM)
	}
	need := int(processPinned.Load()) + n
	return fmt.Errorf("cannot pin %s more: the memlock limit is %s, and this process needs at least %s; %s: %w",
		kib(n), kib(b.memlock), kib(need*4/3), raiseMemlock, syscall.ENOMEM)
}

const raiseMemlock = "raise it with 'ulimit -l', or LimitMEMLOCK= under systemd, or grant CAP_IPC_LOCK"

// explainQueue adds advice to the error of a queue that a device would not make. The
// driver pins each queue's rings, which the budget cannot see: on mlx5, 32 KiB or more
// for a queue pair.
func (d *device) explainQueue(err error) error {
	limit := d.network.budget.memlock
	if !d.limits.PinsMemory || limit == unlimited || !errors.Is(err, syscall.ENOMEM) {
		return err
	}
	return fmt.Errorf("%w: its rings count against the memlock limit, which is %s; %s", err, kib(limit), raiseMemlock)
}

func kib(n int) string {
	if n >= unlimited {
		return "unlimited"
	}
	return fmt.Sprintf("%d KiB", (n+1023)/1024)
}
