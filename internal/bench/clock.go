package bench

import (
	"fmt"
	"os"
	"runtime/debug"
	"time"
)

// An instant is a reading of the monotonic clock, which costs half as much as
// time.Now. No instant is zero.
type instant int64

var epoch = time.Now().Add(-time.Nanosecond)

func now() instant { return instant(time.Since(epoch)) }

// settledMemory returns this process's resident bytes once its garbage has gone
// back to the system, or zero if /proc is not mounted.
func settledMemory() uint64 {
	debug.FreeOSMemory()
	var mapped, resident uint64
	statm, _ := os.ReadFile("/proc/self/statm")
	_, _ = fmt.Sscan(string(statm), &mapped, &resident)
	return resident * uint64(os.Getpagesize())
}
