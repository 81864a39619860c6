package calls

import (
	"container/list"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
)

// A Pong is the end of a ping: the time that its keepalive took, or an error.
type Pong struct {
	RoundTrip time.Duration
	Err       error
}

// A Ping waits for the answer to any keepalive that leaves after it was asked for.
type Ping struct {
	// Result takes its one Pong.
	Result chan Pong

	start proto.Time
	place *list.Element
}

// Pings are those in progress, oldest first. The conn's lock guards them.
type Pings struct {
	waiting list.List
	// wanted says that a keepalive should be sent.
	wanted bool
}

// Start adds a ping.
func (p *Pings) Start() *Ping {
	ping := &Ping{Result: make(chan Pong, 1), start: proto.Never}
	ping.place, p.wanted = p.waiting.PushBack(ping), true
	return ping
}

// Cancel removes a ping, if it has not ended.
func (p *Pings) Cancel(ping *Ping) { p.waiting.Remove(ping.place) }

// Any reports whether there is one.
func (p *Pings) Any() bool { return p.waiting.Len() > 0 }

// Repeat asks for another keepalive if any ping waits, since a new socket has opened.
func (p *Pings) Repeat() { p.wanted = p.Any() }

// Due reports whether to send a keepalive now.
func (p *Pings) Due(now proto.Time) bool {
	if !p.wanted {
		return false
	}
	p.wanted = false
	for e := p.waiting.Back(); e != nil && e.Value.(*Ping).start == proto.Never; e = e.Prev() {
		e.Value.(*Ping).start = now
	}
	return true
}

// Answered ends the pings that a keepalive stood for.
func (p *Pings) Answered(sent, now proto.Time) { p.end(sent, Pong{RoundTrip: now - sent}) }

// Fail ends them all.
func (p *Pings) Fail(cause error) { p.end(proto.Never, Pong{Err: cause}) }

func (p *Pings) end(upTo proto.Time, result Pong) {
	for e := p.waiting.Front(); e != nil && e.Value.(*Ping).start <= upTo; e = p.waiting.Front() {
		p.waiting.Remove(e).(*Ping).Result <- result
	}
}
