package clustersim

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

const (
	// sickTime is how long the healthy go on making calls.
	sickTime = 2 * time.Second
	// diskTime is how long a handler works.
	diskTime = time.Millisecond
	// tiny is the size of a small call's payload.
	tiny = 100
)

// A condition is what ails a host.
type condition string

const (
	healthy condition = "healthy"
	// A host freezes soon after it has begun, and stays so.
	frozen   condition = "frozen"
	slowLink condition = "slow-link"
	// A busy link is a slow one, on which small calls are to pass the bulk.
	busyLink condition = "busy-link"
	// Nobody reads the streams between the host and the daemon.
	unreadStreams condition = "unread-streams"
	// The calls between the host and the daemon are for handlers that never return.
	hungHandlers condition = "hung-handlers"
)

// An operation is a way to move some bytes.
type operation uint16

const (
	read     operation = iota // in a reply
	write                     // in a request
	download                  // in a stream from the handler
	upload                    // in a stream to the handler
	post                      // in a one-way message
)

func (o operation) String() string {
	return [...]string{"read", "write", "download", "upload", "post"}[o]
}

// A job is an operation that a goroutine repeats.
type job struct {
	op       operation
	size     int
	priority msgr.Priority
	timeout  time.Duration // or zero
}

// A hostPlan is a peer of the daemon's. Each of its conns stands for one more sick process.
type hostPlan struct {
	condition condition
	// serves says that the daemon dials it, and makes the calls. Otherwise it is the daemon's client.
	serves bool
	// On each conn so many goroutines repeat the load, which may fail or take any time. A healthy host's is a long poll.
	conns, inFlight int
	load            job
	rate            rate // of each conn
	freezesAt       time.Duration
	// probes must succeed, and in time. Each has a conn, which it shares only with the load.
	probes []job
}

// A sickPlan is all that a seed decides for a daemon among sick peers.
type sickPlan struct {
	sickSettings
	hosts []hostPlan
	dice
}

type sickSettings struct {
	lossless, secure, compress bool
	loops, slots               int
	poolBytes                  int
	// throttle is the daemon's Send and Receive, or zero for the default.
	throttle int
	// largest is the size of the largest payload.
	largest int
	delay   time.Duration
	card    card
}

func (s *sickSettings) throttleBytes() int { return cmp.Or(s.throttle, s.poolBytes/8) }

func (p *sickPlan) String() string {
	lines := []string{fmt.Sprintf("%+v", p.sickSettings)}
	for i, h := range p.hosts {
		lines = append(lines, fmt.Sprintf("host %d: %+v", i, h))
	}
	return strings.Join(lines, "\n")
}

func newSickPlan(seed uint64) *sickPlan {
	p := &sickPlan{dice: newDice(seed)}
	p.sickSettings = sickSettings{
		lossless: p.oneIn(2), secure: p.oneIn(4), compress: p.oneIn(4), loops: 1 + p.below(2), slots: pick(p, 2, 8, 8, 64),
		poolBytes: 16 * mib, throttle: pick(p, 0, 256*kib, 512*kib), largest: pick(p, 32*kib, 80*kib, 80*kib, 200*kib),
		delay: 25*time.Microsecond + p.upTo(pick(p, 1, time.Millisecond)), card: card{borrows: true, copies: !p.oneIn(4)},
	}
	for _, serves := range []bool{false, true} {
		p.hosts = append(p.hosts, hostPlan{condition: healthy, serves: serves, conns: 2, inFlight: p.below(2), probes: []job{p.drawProbe(), p.drawProbe()}})
	}
	if p.oneIn(15) { // Shutdown owes these nothing.
		p.hosts = append(p.hosts, hostPlan{condition: frozen, serves: p.oneIn(2), conns: 1 + p.below(12), freezesAt: p.upTo(20 * p.delay)})
		return p
	}
	if p.oneIn(4) {
		p.addCrowd()
	}
	for end := 2 + pick(p, 1, 1, 2, 3); len(p.hosts) < end; {
		p.hosts = append(p.hosts, p.drawSickHost())
	}
	for i := range p.hosts {
		p.fitProbe(&p.hosts[i])
	}
	return p
}

// fitProbe keeps to what is promised to a client's conn that its own load has filled. Its other calls
// need room beside that, and come last if other conns are short of it too.
func (p *sickPlan) fitProbe(h *hostPlan) {
	if h.serves || h.condition != hungHandlers && (h.condition != busyLink || !h.exceedsStanding()) {
		return
	}
	if p.largest > p.throttleBytes()/8 {
		h.probes[0].size = tiny
	}
	crowds := func(other hostPlan) bool {
		return other.takesRoom() && (other.condition != hungHandlers || h.condition != hungHandlers || other.conns*other.inFlight*other.load.size > p.throttleBytes()/4)
	}
	if slices.ContainsFunc(p.hosts, crowds) {
		h.probes[0].size, h.probes[0].priority = tiny, msgr.PriorityHigh
	}
}

// exceedsStanding reports whether a conn has so many calls in flight that the next may need a grant.
func (h *hostPlan) exceedsStanding() bool { return h.inFlight >= standingMessages*3/4 }

// takesRoom reports whether the host's load is large messages for the daemon's handlers.
func (h *hostPlan) takesRoom() bool {
	return !h.serves && h.inFlight > 0 && (h.load.op == write || h.load.op == post)
}

// addCrowd adds so many sick writers that they want more than the daemon's room, and has a healthy one write too.
func (p *sickPlan) addCrowd() {
	p.throttle, p.hosts[0].probes[0] = 4*p.largest, job{op: write, size: p.drawSize(), priority: msgr.PriorityDefault}
	h := hostPlan{condition: frozen, inFlight: 2, load: job{op: write, size: p.drawSize(), priority: msgr.PriorityDefault}}
	h.conns, h.rate, h.freezesAt = (2+p.below(4))*p.throttle/h.load.size, 256*kib, p.upTo(time.Second/10)
	if p.oneIn(3) {
		h.condition, h.rate = slowLink, pick[rate](p, 8*kib, 64*kib)
	}
	p.hosts = append(p.hosts, h)
}

func (p *sickPlan) drawSize() int { return p.largest/2 + p.below(p.largest/2) }

func (p *sickPlan) drawProbe() job {
	return job{
		op: pick(p, read, read, write, write, download, upload, post), size: pick(p, tiny, p.drawSize(), p.drawSize()),
		priority: pick(p, msgr.PriorityDefault, msgr.PriorityDefault, msgr.PriorityDefault, msgr.PriorityHigh),
	}
}

func (p *sickPlan) drawSickHost() hostPlan {
	h := hostPlan{
		condition: pick(p, frozen, frozen, frozen, slowLink, slowLink, busyLink, unreadStreams, hungHandlers), serves: p.oneIn(3),
		conns: 1 + p.below(pick(p, 1, 4, 12, 12, 24)), inFlight: 1 + p.below(pick(p, 2, 8, 8, 32)),
		load: job{op: pick(p, read, read, write, write, download, upload, post), size: p.drawSize(), priority: msgr.PriorityDefault},
	}
	if p.oneIn(50) {
		h.conns = 200
	}
	h.inFlight = min(h.inFlight, 1+200/h.conns)
	if !p.oneIn(3) {
		h.load.timeout = time.Second/10 + p.upTo(time.Second/2)
	}
	switch h.condition {
	case frozen:
		h.rate, h.freezesAt = rate(pick(p, 4*mib, 32*mib)/h.conns), p.upTo(time.Second/10)
	case slowLink:
		h.rate = rate(max(pick(p, 64*kib, 512*kib, 2*mib)/h.conns, 8*kib))
	case busyLink:
		h.conns, h.inFlight, h.rate, h.load.timeout = 1, 1+2*mib/h.load.size, rate(pick(p, mib, 2*mib)), 0
		probe := job{op: read, size: tiny, priority: pick(p, msgr.PriorityDefault, msgr.PriorityHigh)}
		if h.load.op == write || h.load.op == post { // Within a priority, requests stay in order.
			probe.priority = msgr.PriorityHigh
		}
		h.probes = []job{probe}
	case unreadStreams:
		h.load.op, h.load.timeout, h.probes = pick(p, download, download, upload), 0, []job{p.drawProbe()}
	case hungHandlers:
		// What those that have begun hold is the application's, and nothing can take it back.
		h.load.op, h.load.size = write, min(h.load.size, p.throttleBytes()/8/p.slots)
		h.load.timeout, h.probes = cmp.Or(h.load.timeout, time.Second/2), []job{p.drawProbe()}
	default:
	}
	return h
}
