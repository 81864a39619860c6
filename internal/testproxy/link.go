package testproxy

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// A direction holds a number of reads, each of up to maxParcel bytes.
	maxParcel    = 64 << 10
	defaultQueue = 4 << 20

	// burst is how far a lane may catch up after oversleeping.
	burst = 10 * time.Millisecond
)

// A lane is one direction of all the connections, which share its rate.
type lane struct {
	bytes atomic.Int64

	mu   sync.Mutex
	free time.Time
}

// book returns when n bytes will have passed at the given rate.
func (l *lane) book(n, rate int) time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	if earliest := time.Now().Add(-burst); l.free.Before(earliest) {
		l.free = earliest
	}
	l.free = l.free.Add(time.Duration(n) * time.Second / time.Duration(rate))
	return l.free
}

// A link is one proxied connection. Ending its context resets both sides.
type link struct {
	proxy  *Proxy
	ctx    context.Context
	cancel context.CancelFunc
	doomed bool
	budget atomic.Int64 // bytes until a doomed link is cut
	wasCut atomic.Bool
}

// A parcel is bytes or an error, on its way.
type parcel struct {
	data []byte
	err  error
	read time.Time
}

func (l *link) cut() {
	if l.ctx.Err() == nil && !l.wasCut.Swap(true) {
		l.proxy.cuts.Add(1)
	}
	l.cancel()
}

func reset(conn *net.TCPConn) {
	_ = conn.SetLinger(0)
	_ = conn.Close()
}

func (l *link) run(client *net.TCPConn) {
	p := l.proxy
	defer func() {
		l.cancel()
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.links, l)
	}()
	conn, err := new(net.Dialer).DialContext(l.ctx, "tcp", p.target)
	if err != nil {
		reset(client)
		return
	}
	target := conn.(*net.TCPConn)
	stop := context.AfterFunc(l.ctx, func() {
		reset(client)
		reset(target)
	})

	var flows sync.WaitGroup
	forward := func(from, to *net.TCPConn, lane *lane) {
		config, _ := p.state()
		parcels := make(chan parcel, cmp.Or(config.Queue, defaultQueue)/maxParcel)
		flows.Go(func() { l.receive(from, parcels) })
		flows.Go(func() { l.send(to, parcels, lane) })
	}
	forward(client, target, &p.toTarget)
	forward(target, client, &p.toClient)
	flows.Wait()
	if stop() {
		_, _ = client.Close(), target.Close()
	}
}

func (l *link) receive(from *net.TCPConn, parcels chan<- parcel) {
	buf := make([]byte, maxParcel)
	for err := error(nil); err == nil; {
		n := len(buf)
		if config, _ := l.proxy.state(); config.Rate > 0 {
			n = min(n, 1+config.Rate/100) // A slow link trickles; it does not lurch.
		}
		n, err = from.Read(buf[:n])
		select {
		case parcels <- parcel{bytes.Clone(buf[:n]), err, time.Now()}:
		case <-l.ctx.Done():
			return
		}
	}
}

func (l *link) send(to *net.TCPConn, parcels <-chan parcel, lane *lane) {
	for {
		var next parcel
		select {
		case next = <-parcels:
		case <-l.ctx.Done():
			return
		}
		config, ok := l.await(next, lane)
		if !ok {
			return
		}
		excess := 0
		if l.doomed && config.CutEvery > 0 {
			excess = min(int(-l.budget.Add(-int64(len(next.data)))), len(next.data))
		}
		n, err := to.Write(next.data[:len(next.data)-max(excess, 0)])
		lane.bytes.Add(int64(n))
		switch {
		case excess > 0:
			l.cut()
		case errors.Is(next.err, io.EOF):
			_ = to.CloseWrite()
			return
		case err != nil || next.err != nil:
			l.cancel()
		}
	}
}

// await waits until a parcel may go, and reports false if the link ends first.
func (l *link) await(next parcel, lane *lane) (Config, bool) {
	config, _ := l.proxy.state()
	l.sleepUntil(next.read.Add(config.Delay))
	if config.Rate > 0 {
		l.sleepUntil(lane.book(len(next.data), config.Rate))
	}
	_, flowing := l.proxy.state()
	select {
	case <-flowing:
	case <-l.ctx.Done():
	}
	return config, l.ctx.Err() == nil
}

func (l *link) sleepUntil(when time.Time) {
	if wait := time.Until(when); wait > 0 {
		select {
		case <-time.After(wait):
		case <-l.ctx.Done():
		}
	}
}
