//go:build !linux

package bench

import "time"

// cpuTime is not measured on other systems.
func cpuTime() time.Duration { return 0 }

// blockThread blocks only its goroutine here.
func blockThread(d time.Duration) { time.Sleep(d) }

// An alarm is only as exact as Go's timers here, and an open loop counts their
// lateness as latency.
type alarm struct{}

func newAlarm() (*alarm, error) { return &alarm{}, nil }

func (*alarm) sleep(d time.Duration) error {
	time.Sleep(d)
	return nil
}

func (*alarm) close() {}
