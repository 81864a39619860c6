// Package listening has what the two forms of the TCP stack share about listeners.
package listening

import (
	"context"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/rs/zerolog"
)

// Bind listens on addr, after control has set the socket's options.
func Bind(addr string, control func(family, addr string, raw syscall.RawConn) error) (*net.TCPListener, error) {
	family := "tcp"
	if literal, err := netip.ParseAddrPort(addr); err == nil && literal.Addr().Is4() {
		family = "tcp4" // Or 0.0.0.0 would mean IPv6 too.
	}
	config := net.ListenConfig{Control: control, KeepAlive: -1}
	config.SetMultipathTCP(false)
	bound, err := config.Listen(context.Background(), family, addr)
	if err != nil {
		return nil, err
	}
	return bound.(*net.TCPListener), nil
}

// The pause of a Backoff doubles from MinPause to MaxPause.
const (
	MinPause = 5 * time.Millisecond
	MaxPause = 500 * time.Millisecond
)

// A Backoff waits out a lack of descriptors or memory, while peers wait in the
// kernel's backlog. The zero Backoff works.
type Backoff struct {
	pause time.Duration // zero unless accepting fails
}

// Next returns how long to wait after a failure to accept. It logs the first of a row.
func (b *Backoff) Next(log zerolog.Logger, addr netip.AddrPort, cause error) time.Duration {
	if b.pause == 0 {
		log.Warn().Err(cause).Stringer("addr", addr).Msg("cannot accept; backing off")
	}
	b.pause = min(max(2*b.pause, MinPause), MaxPause)
	return b.pause
}

// Reset notes that a socket was accepted.
func (b *Backoff) Reset() { b.pause = 0 }
