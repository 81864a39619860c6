package msgr

import (
	"cmp"
	"errors"
	"math"
	"runtime/debug"
	"sync"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
)

// A Throttle bounds a queue by the bytes of its payloads and by their number.
// A message that is larger than Bytes still passes, once the queue is all but empty.
type Throttle struct {
	Bytes    int `json:"bytes"`
	Messages int `json:"messages"`
}

func (t Throttle) plus(more Throttle) Throttle { return Throttle(room.Load(t).Plus(room.Load(more))) }

func (t *Throttle) fill(name string, fallback Throttle) error {
	return errors.Join(
		setting(name+".Bytes", &t.Bytes, fallback.Bytes, room.MaxBytes),
		setting(name+".Messages", &t.Messages, fallback.Messages, room.MaxMessages),
	)
}

const (
	// The default pool is a third of the memory that the process may use, within these bounds.
	limitsPerPool    = 3
	leastPoolBytes   = 16 * mib
	mostPoolBytes    = 2 << 30
	throttlesPerPool = 8
	// overdraftFactor times the larger throttle bounds the room that is written off as stuck.
	overdraftFactor = 4
)

// machineBytes is the memory of the process's cgroup, or else of its host.
var machineBytes = sync.OnceValue(func() uint64 {
	cgroup, _ := memlimit.FromCgroup() // Each is zero if it has no answer.
	host, _ := memlimit.FromSystem()
	return min(cmp.Or(cgroup, math.MaxUint64), cmp.Or(host, math.MaxUint64))
})

func defaultPoolBytes() int {
	limit := min(machineBytes(), uint64(debug.SetMemoryLimit(-1)))
	return int(min(max(limit/limitsPerPool, leastPoolBytes), mostPoolBytes))
}
