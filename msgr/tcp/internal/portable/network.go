// Package portable is the TCP stack on package net, for loops that cannot watch a
// descriptor. It is for development on systems other than Linux.
//
// Package net blocks, and a loop must not. So two goroutines stand between each
// socket and its net.Conn, with a bounded buffer each way:
//
//	         the loop           stream          goroutines
//	Write ──── copies ──→  output  ──→  send     ──→  net.Conn
//	Read  ←─── takes ────  input   ←──  receive  ←──
//
// The buffers are in the Go heap. Like the kernel's, they are no part of the pool,
// and never hold on to the caller's memory.
package portable

import (
	"context"
	"errors"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/resolve"
)

// closeTime is how long Network.Close lets closed sockets go on delivering.
const closeTime = time.Second

// Options are the settings of each socket. Zero leaves one to the system.
type Options struct {
	SendBuffer, ReceiveBuffer int
	// TrafficClass is the byte of an IP header that holds the DSCP.
	TrafficClass int
	Nagle        bool
	// KeepAlive is the time between probes. Zero means none.
	KeepAlive time.Duration
}

// control sets the options that must precede a socket's first packet. Accepted
// sockets inherit them.
func (o Options) control(family, _ string, raw syscall.RawConn) error {
	var errs []error
	failed := raw.Control(func(fd uintptr) {
		if o.SendBuffer != 0 {
			errs = append(errs, setOption(fd, "SO_SNDBUF", syscall.SOL_SOCKET, syscall.SO_SNDBUF, o.SendBuffer))
		}
		if o.ReceiveBuffer != 0 {
			errs = append(errs, setOption(fd, "SO_RCVBUF", syscall.SOL_SOCKET, syscall.SO_RCVBUF, o.ReceiveBuffer))
		}
		if o.TrafficClass != 0 {
			errs = append(errs, setTrafficClass(fd, family == "tcp6", o.TrafficClass))
		}
	})
	return errors.Join(append(errs, failed)...)
}

// Apply sets the options that package net has given values of its own. It can fail
// only on a socket that is dead already, which the first read reports.
func (o Options) Apply(conn *net.TCPConn) {
	_ = conn.SetNoDelay(!o.Nagle)
	_ = conn.SetKeepAliveConfig(net.KeepAliveConfig{Enable: o.KeepAlive > 0, Idle: o.KeepAlive, Interval: o.KeepAlive})
}

type network struct {
	options  Options
	host     msgr.Host
	resolver resolve.Resolver

	running sync.WaitGroup // a goroutine for each dial and each stream
	// expired ends when Close has no more time for the streams.
	expired context.Context
	expire  context.CancelFunc
}

// Open returns a network that works on loops of either kind.
func Open(host msgr.Host, options Options) msgr.Network {
	n := &network{options: options, host: host}
	n.expired, n.expire = context.WithCancel(context.Background())
	return n
}

func (n *network) Close() error {
	defer n.expire()
	defer time.AfterFunc(closeTime, n.expire).Stop()
	n.resolver.Wait()
	n.running.Wait()
	return nil
}
