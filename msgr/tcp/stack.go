// Package tcp runs the messenger on the kernel's TCP, with non-blocking sockets
// that the event loops drive.
//
// Each socket is registered with epoll once, edge-triggered, and a short read
// is taken to mean that it is drained, so a small message costs one system call
// at each end. Small reads land in a chunk that all the sockets of a loop
// share, so an idle socket holds no buffer. Bulk payloads are read straight
// into their final buffers.
//
// On other systems, and on any portable loop, the stack runs on package net
// instead: see [Stack.Portable].
package tcp

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp/internal/portable"
)

const (
	maxDSCP = 63

	defaultKeepAlive = 15 * time.Second
	maxKeepAlive     = 9 * time.Hour // The kernel's limit is a little more.
)

// Stack is the TCP stack. The zero Stack works.
type Stack struct {
	// SendBuffer and ReceiveBuffer are the sizes of the kernel's buffers for
	// each socket, in bytes. Zero leaves them to the kernel, which tunes them
	// to the traffic. Open fails if the kernel would give less than is asked.
	SendBuffer, ReceiveBuffer int
	// DSCP marks each packet with a differentiated services code point, from
	// 0 to 63.
	DSCP uint8
	// Nagle lets the kernel hold back small writes. It is off by default
	// (TCP_NODELAY), since the messenger does its own batching.
	Nagle bool
	// KeepAlive is the time between the kernel's probes of an idle socket, in
	// whole seconds. It is for package netconn: the messenger notices a dead
	// peer sooner by itself. Zero means 15 s; negative means no probes.
	KeepAlive time.Duration
	// Portable runs the stack on package net and portable loops, as it does on
	// systems other than Linux. That is slower, and is meant for development.
	Portable bool
}

// Open implements [msgr.Stack].
func (s Stack) Open(host msgr.Host) (msgr.Network, error) {
	if err := s.check(); err != nil {
		return nil, fmt.Errorf("tcp: %w", err)
	}
	if s.Portable || host.Loops.Loops()[0].Portable() {
		return s.openPortable(host), nil
	}
	return s.openNative(host), nil
}

// NeedsDescriptors returns false if the stack is Portable: see [msgr.NeedsDescriptors].
func (s Stack) NeedsDescriptors() bool { return !s.Portable }

func (s Stack) openPortable(host msgr.Host) msgr.Network { return portable.Open(host, s.portable()) }

func (s Stack) portable() portable.Options {
	return portable.Options{
		SendBuffer: s.SendBuffer, ReceiveBuffer: s.ReceiveBuffer,
		TrafficClass: s.trafficClass(), Nagle: s.Nagle, KeepAlive: s.probeInterval(),
	}
}

// trafficClass returns the byte of an IP header whose low bits are ECN's.
func (s Stack) trafficClass() int { return int(s.DSCP) << 2 }

// probeInterval returns the keep-alive in whole seconds, or zero for none.
func (s Stack) probeInterval() time.Duration {
	if s.KeepAlive < 0 {
		return 0
	}
	return max(cmp.Or(s.KeepAlive, defaultKeepAlive).Truncate(time.Second), time.Second)
}

func (s Stack) check() error {
	for _, size := range []int{s.SendBuffer, s.ReceiveBuffer} {
		if size < 0 || size > math.MaxInt32 {
			return fmt.Errorf("a socket buffer of %d bytes is out of range", size)
		}
	}
	if s.KeepAlive > maxKeepAlive {
		return fmt.Errorf("a keep-alive of %v is above %v", s.KeepAlive, maxKeepAlive)
	}
	if s.DSCP > maxDSCP {
		return fmt.Errorf("DSCP %d is above %d", s.DSCP, maxDSCP)
	}
	return s.checkBuffers()
}
