package clustersim

import (
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// This file says how long a healthy call may take beside the sick. The figures are the manual's, and
// so are not taken from the code.

const (
	// ownTrips is enough round trips for a handshake, and for a stream's window to grow.
	ownTrips = 16
	// grace is how long a handler that waits for its peer keeps its slot.
	grace = 5 * time.Millisecond
	// So much of a conn's requests never waits for room.
	standingPayload = 16 * kib
	leastPiece      = 16 * kib
	// Room is written off after writeOffTime if its message has stopped. One that is still moving arrives within arrivalTime.
	writeOffTime = 400 * time.Millisecond
	arrivalTime  = 2 * time.Second
	// defaultLiveness is when a frozen peer loses its socket, and with that its room.
	defaultLiveness  = 15 * time.Second
	standingMessages = 32
	// linkQueue is the most that a small message finds ahead of it on a slow link. Once one has passed,
	// the next finds only shortQueue, until the path is measured afresh at surveyTime.
	linkQueue, shortQueue = 512 * kib, 160 * kib
	surveyTime            = 1500 * time.Millisecond
)

// bound returns how long a host's probe may take, if it finds so many bytes ahead of it on a slow link.
func (p *sickPlan) bound(h *hostPlan, probe job, queue int) time.Duration {
	if h.exceedsStanding() && probe.priority < msgr.PriorityHigh {
		queue = 2 * linkQueue // Its grant of room has to cross too, after which its reply may meet no bulk.
	}
	bound := 2*diskTime + ownTrips*2*p.delay + p.slotTime() + h.rate.timeFor(queue)
	switch probe.op {
	case post:
		bound += p.slotTime() // The call that follows it has a turn of its own.
	case upload, download: // While the windows' budget is short, a stream may move only so much in a round trip.
		bound += time.Duration(piecesPerStream*probe.size/leastPiece) * 2 * p.delay
	default:
	}
	if h.serves || probe.priority >= msgr.PriorityHigh {
		return bound // The daemon's own calls wait for no room of its own, and urgent ones have room apart.
	}
	large := (probe.op == write || probe.op == post) && probe.size > standingPayload
	if large || h.condition == hungHandlers {
		bound += p.roomTime()
	}
	if h.condition == hungHandlers {
		bound += h.load.timeout // A conn's requests stay in order, so those for the hung handlers must expire first.
	}
	return bound
}

// slotTime is the wait for a slot. Every conn has a turn, and keeps its slot for the work and the grace.
func (p *sickPlan) slotTime() time.Duration {
	conns := 0
	for _, h := range p.hosts {
		conns += h.conns
	}
	return time.Duration(2+conns/p.slots) * (diskTime + grace)
}

// roomTime is a large request's wait for the daemon's room. The sick clients that are ahead of it take
// turns at half of the throttle, and each keeps its room until that is written off or given back.
func (p *sickPlan) roomTime() time.Duration {
	throttle, ahead := p.throttleBytes(), 0
	var senders []hostPlan
	for _, h := range p.hosts {
		if h.takesRoom() {
			turnover := int(h.rate) / 20
			senders, ahead = append(senders, h), ahead+h.conns*max(h.load.size, min(turnover, throttle/8))
		}
	}
	var turn, last time.Duration
	for _, h := range senders {
		switch overdrawn := ahead > 4*throttle; {
		case h.condition == hungHandlers:
			turn = max(turn, h.load.timeout)
		case h.condition == frozen:
			if turn = max(turn, writeOffTime); overdrawn {
				last = defaultLiveness
			}
		case overdrawn:
			turn = max(turn, h.rate.timeFor(h.load.size))
		default:
			turn = max(turn, min(h.rate.timeFor(h.load.size), arrivalTime))
		}
	}
	return time.Duration(2+ahead/(throttle/2))*turn + last
}
