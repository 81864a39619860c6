// Package testproxy is a TCP proxy on loopback that cuts, stalls, delays and
// slows the connections through it.
package testproxy

import (
	"context"
	"math/rand/v2"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Config says what a Proxy does to its traffic. The zero Config only forwards.
type Config struct {
	// Delay holds back each byte, in each direction.
	Delay time.Duration
	// Rate caps each direction, over all connections, in bytes a second.
	Rate int
	// Queue is about the most bytes that each direction of a connection holds, beside the
	// kernel's buffers, and so bounds the rate when there is a Delay. Zero means 4 MiB.
	Queue int
	// CutEvery is the mean number of bytes, in both directions together, after
	// which a connection is reset. Seed picks the places.
	CutEvery int
	Seed     uint64
}

// Stats counts what a Proxy has done.
type Stats struct {
	Accepted, Cuts     int64
	ToTarget, ToClient int64 // in bytes
}

// A Proxy forwards connections to one target. It is safe for concurrent use.
type Proxy struct {
	listener *net.TCPListener
	target   string
	running  sync.WaitGroup

	accepted, cuts     atomic.Int64
	toTarget, toClient lane

	mu       sync.Mutex
	config   Config
	rand     *rand.Rand
	links    map[*link]struct{}
	flowing  chan struct{} // closed unless stalled
	refusing bool
}

// Start runs a proxy for target, a loopback address, until the test ends.
func Start(tb testing.TB, target string, config Config) *Proxy {
	tb.Helper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(tb, err)
	p := &Proxy{listener: listener, target: target, links: map[*link]struct{}{}, flowing: make(chan struct{})}
	p.Set(config)
	p.Resume()
	p.running.Go(p.serve)
	tb.Cleanup(p.Close)
	return p
}

// Addr returns the address to dial.
func (p *Proxy) Addr() netip.AddrPort { return netip.MustParseAddrPort(p.listener.Addr().String()) }

// Set replaces the configuration. Open connections keep their Queue and their
// place to be cut, but are no longer cut if CutEvery is zero.
func (p *Proxy) Set(config Config) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.config, p.rand = config, rand.New(rand.NewPCG(config.Seed, 0))
}

// Cut resets every open connection.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.links {
		l.cut()
	}
}

// Down resets every open connection, and each new one until Resume.
func (p *Proxy) Down() {
	p.mu.Lock()
	p.refusing = true
	p.mu.Unlock()
	p.Cut()
}

// Stall holds all traffic until Resume, like an unplugged cable, but for the
// fact that new connections are accepted.
func (p *Proxy) Stall() {
	p.mu.Lock()
	defer p.mu.Unlock()
	select {
	case <-p.flowing:
		p.flowing = make(chan struct{})
	default:
	}
}

// Resume ends a Stall or a Down.
func (p *Proxy) Resume() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.refusing = false
	select {
	case <-p.flowing:
	default:
		close(p.flowing)
	}
}

// Stats returns the counters.
func (p *Proxy) Stats() Stats {
	return Stats{
		Accepted: p.accepted.Load(), Cuts: p.cuts.Load(),
		ToTarget: p.toTarget.bytes.Load(), ToClient: p.toClient.bytes.Load(),
	}
}

// Close resets every connection and stops listening, so that dials are refused.
func (p *Proxy) Close() {
	_ = p.listener.Close()
	p.Down()
	p.running.Wait()
}

func (p *Proxy) serve() {
	for {
		client, err := p.listener.AcceptTCP()
		if err != nil {
			return
		}
		p.accepted.Add(1)
		if l := p.admit(); l != nil {
			p.running.Go(func() { l.run(client) })
		} else {
			reset(client)
		}
	}
}

func (p *Proxy) admit() *link {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.refusing {
		return nil
	}
	l := &link{proxy: p}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	if mean := p.config.CutEvery; mean > 0 {
		l.doomed = true
		l.budget.Store(p.rand.Int64N(2 * int64(mean)))
	}
	p.links[l] = struct{}{}
	return l
}

func (p *Proxy) state() (Config, <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.config, p.flowing
}
