package main

import (
	"fmt"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// size returns a number of bytes as people read it.
func size[T int | uint64 | float64](bytes T) string {
	value, unit := float64(bytes), 0
	units := [...]string{"B", "KiB", "MiB", "GiB", "TiB", "PiB"}
	for ; value >= 1024 && unit < len(units)-1; unit++ {
		value /= 1024
	}
	if unit == 0 {
		return fmt.Sprintf("%.0f B", value)
	}
	return fmt.Sprintf("%.1f %s", value, units[unit])
}

func queue(held msgr.Throttle) string {
	if held.Messages == 0 {
		return "0"
	}
	return fmt.Sprintf("%d (%s)", held.Messages, size(held.Bytes))
}

// latency returns about three digits of d, or nothing if it is unknown.
func latency(d time.Duration) string {
	if d <= 0 {
		return ""
	}
	step := time.Nanosecond
	for d/step >= 1000 {
		step *= 10
	}
	return d.Round(step).String()
}

// transport names what carries a socket, such as "rdma/shm".
func transport(info msgr.SocketInfo) string {
	name := info.Stack
	if info.Provider != "" {
		name += "/" + info.Provider
	}
	// Shared memory in place of a card is the default, and needs no Stack.Fallback.
	if info.Fallback != "" && info.Provider == "" {
		name += " (fallback)"
	}
	return name
}
