package main

import (
	"fmt"
	"time"

	"github.com/asyncmsgr/asyncmsgr/internal/bytesize"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

func typeLabel(t msgr.MessageType, name string) string {
	return msgr.TypeStats{Type: t, TypeName: name}.Label()
}

// inProgress shows a number of calls, with the age of the oldest if that is known.
func inProgress(calls int, oldest time.Duration) string {
	if oldest <= 0 {
		return fmt.Sprint(calls)
	}
	return fmt.Sprintf("%d (%s)", calls, latency(oldest))
}

func queue(held msgr.Throttle) string {
	if held.Messages == 0 {
		return "0"
	}
	return fmt.Sprintf("%d (%s)", held.Messages, bytesize.About(held.Bytes))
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
