package clustersim

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/msgrtest"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath"
)

const (
	kib = 1 << 10
	mib = 1 << 20

	// liveness is short, so that heartbeats fall among everything else.
	liveness = time.Second
	// troubledTime is how long after the start a trouble may begin.
	troubledTime = 2 * liveness
	// handlerPatience bounds a handler's wait to send a one-way message.
	handlerPatience = liveness

	// thawTime is when handlers that hang return. That is long after every trouble and every deadline.
	thawTime = 4 * troubledTime

	// maxNesting is how deeply calls can nest, and still be sure of room.
	maxNesting = 3
	// manySlots is more than the workers' calls ever fill.
	manySlots = 64
)

// A nodeID numbers a node, from 0.
type nodeID int

// A topology says who dials whom, under which policies.
type topology string

const (
	lossy        topology = "lossy"         // each node dials those of higher numbers
	clientServer topology = "client-server" // the same, and lossless
	peers        topology = "peers"         // any node dials any other
)

// A plan is all that a seed decides.
type plan struct {
	settings
	// workers has each worker's steps.
	workers  []worker
	troubles []trouble
	// letters has every message that may be sent, by its id.
	letters []*letter
	// largest is the size of the largest message.
	largest int

	dice
	// Each plan draws its letters from a few sizes and times of its own. That reaches
	// rare states sooner than one mix for all would.
	sizes []int
	works []time.Duration
	// impatient says that half of the calls give up.
	impatient bool
	// hanging says that some handlers hang.
	hanging bool
}

// settings are the same for every node.
type settings struct {
	nodes            int
	topology         topology
	loops            int
	secure, compress bool
	multipath        bool
	pathPolicy       multipath.Policy
	debugPool        bool
	poolBytes        int
	// rings lets handlers call any node, and nest their calls. Otherwise they call
	// only the last node, and may hold up their conn's dispatch while they do.
	rings             bool
	compressMin       int
	bulkSize, maxSize int
	connSend, send    msgr.Throttle
	connRecv, receive msgr.Throttle
	wire              msgrtest.Plan
	card              card
	// slots is the limit of each concurrent dispatcher.
	slots int
	// eventTime is how long OnEvent takes.
	eventTime time.Duration
}

// A worker is a goroutine that sends its letters one after another.
type worker struct {
	node nodeID
	// private says that it sends on conns of its own, from ConnectNew.
	private bool
	letters []*letter
}

// The types of message, each with its own kind of dispatcher.
const (
	typeQueued msgr.MessageType = iota + 1
	typeFast
	typeConcurrent
	typeUnhandled
)

// A way is how a letter is sent.
type way string

const (
	bySend    way = "Send"
	byTrySend way = "TrySend"
	byCall    way = "Call"
	byReply   way = "Reply" // to a message that is not a call
)

// A memory is where a letter's data lies when it is sent.
type memory uint8

const (
	inSlice memory = iota
	inPool
	lent
)

// An ending is how a handler ends a call.
type ending uint8

const (
	replies ending = iota
	fails
	forgets
)

// A letter is one message: what it holds, and how it is to be sent and handled.
// Its id travels as the message's Version.
type letter struct {
	id       uint16
	to       nodeID
	way      way
	kind     msgr.MessageType
	priority msgr.Priority
	body     body
	memory   memory
	pause    time.Duration // before it is sent
	timeout  time.Duration // of its context, if not zero

	retained bool          // its handler hands it to another goroutine
	work     time.Duration // how long it is held
	hangs    bool          // it is held until thawTime, whatever becomes of its context
	onward   []*letter     // what its handler sends, with the handler's context
	echo     *letter       // a reply, if it is not a call
	callPlan

	// parent is the letter whose handler sends this one, if any.
	parent *letter
	from   nodeID
}

// nesting counts the handlers that are waiting for l.
func (l *letter) nesting() int {
	if l.parent == nil {
		return 0
	}
	return 1 + l.parent.nesting()
}

func (l *letter) mayBlock() bool { return l.kind != typeFast || l.retained }

// root returns the worker's letter that led to l.
func (l *letter) root() *letter {
	if l.parent == nil {
		return l
	}
	return l.parent.root()
}

func (l *letter) String() string {
	return fmt.Sprintf("letter %d (%s to node %d, type %d, %d bytes)", l.id, l.way, l.to, l.kind, l.body.size())
}

// A body is a message's front, middle and data. They are pieces of the corpus.
type body [3][]byte

func (b body) size() int { return len(b[0]) + len(b[1]) + len(b[2]) }

const corpusHalf = 512 * kib

// corpus is runs of one byte, which compress well, and then noise.
var corpus = func() []byte {
	r, text := rand.New(rand.NewPCG(1, 1)), make([]byte, 2*corpusHalf)
	for i := range text {
		if i == 0 || i >= corpusHalf || r.IntN(100) == 0 {
			text[i] = byte(r.Uint32())
		} else {
			text[i] = text[i-1]
		}
	}
	return text
}()

func newPlan(seed uint64) *plan {
	p := &plan{dice: newDice(seed)}
	p.impatient, p.hanging = p.oneIn(2), p.oneIn(8)
	p.drawSettings()
	for range 4 {
		p.sizes = append(p.sizes, pick(p, 1, 64, 64, 1100, 1100, 1100, 2*p.bulkSize, 2*p.bulkSize))
		p.works = append(p.works, pick(p, 1, 1, 1, liveness/100, liveness/10, liveness, 2*liveness))
	}
	for range 1 + p.below(5) {
		p.workers = append(p.workers, p.drawWorker())
	}
	// A plan with few kinds of trouble leaves the messenger few excuses.
	kinds := pick(p, harmless, harmless, allTroubles, allTroubles, []troubleKind{pick(p, allTroubles...)})
	for range p.below(5) {
		p.troubles = append(p.troubles, trouble{
			kind: pick(p, kinds...), node: nodeID(p.below(p.nodes)), path: p.below(pathsPerPeer),
			at: p.upTo(pick(p, troubledTime, troubledTime, troubledTime/100, 1)), lasts: p.upTo(2 * liveness),
		})
	}
	return p
}

// dice make a plan's choices.
type dice struct{ rand *rand.Rand }

func newDice(seed uint64) dice { return dice{rand.New(rand.NewPCG(seed, 0))} }

func pick[T any](d interface{ below(int) int }, choices ...T) T {
	return choices[d.below(len(choices))]
}

func (d dice) below(n int) int { return d.rand.IntN(n) }

func (d dice) oneIn(n int) bool { return d.below(n) == 0 }

func (d dice) upTo(most time.Duration) time.Duration {
	return time.Duration(d.rand.Int64N(int64(most)))
}

func (p *plan) drawSettings() {
	p.settings = settings{
		nodes: 2 + p.below(2), topology: pick(p, lossy, clientServer, peers, peers), loops: 1 + p.below(3),
		secure: p.oneIn(3), compress: p.oneIn(2), compressMin: pick(p, 64, kib, kib), debugPool: p.oneIn(16), poolBytes: pick(p, 4*mib, 16*mib), rings: p.oneIn(2),
		multipath: p.oneIn(4), pathPolicy: pick(p, multipath.RoundRobin, multipath.MinInflight, multipath.MinLatency),
		bulkSize: pick(p, 2*kib, 4*kib, 16*kib), maxSize: 400 * kib,
		connSend: p.drawThrottle(), send: p.drawThrottle(), connRecv: p.drawThrottle(), receive: p.drawThrottle(),
		wire: msgrtest.Plan{Seed: p.rand.Uint64(), Delay: p.upTo(pick(p, 1, time.Millisecond, liveness/50))},
	}
	p.card, p.slots = p.drawCard(), pick(p, 1, 2, manySlots)
	if p.oneIn(4) {
		p.eventTime = p.upTo(liveness / 2)
	}
	if p.impatient && p.oneIn(2) {
		p.secure, p.compress, p.multipath = false, false, false // Only then is memory used where it lies.
	}
	if p.oneIn(20) {
		p.maxSize = len(failureText) / 2
	}
	if p.oneIn(5) {
		p.wire.CutEvery = pick(p, 2*kib, 20*kib)
	}
}

func (p *plan) drawThrottle() msgr.Throttle {
	return msgr.Throttle{Bytes: pick(p, 0, 0, kib, 8*kib, 64*kib), Messages: pick(p, 0, 0, 0, 1, 4)}
}

func (p *plan) drawWorker() worker {
	w := worker{node: nodeID(p.below(p.nodes)), private: p.oneIn(5)}
	if p.topology != peers {
		w.node = nodeID(p.below(p.nodes - 1))
	}
	for range 1 + p.below(pick(p, 2, 5, 8, 25)) {
		way := pick(p, bySend, bySend, bySend, byTrySend, byCall, byCall)
		if p.impatient && p.oneIn(2) {
			way = byCall
		}
		l := p.drawLetter(w.node, p.drawPeer(w.node), way)
		if p.oneIn(4) {
			l.pause = p.upTo(liveness / 2)
		}
		if p.oneIn(10) && !l.givesUp() {
			l.timeout = 1 + p.upTo(liveness/4)
		}
		p.drawOnward(l)
		if l.way != byCall && p.oneIn(4) {
			l.echo = p.drawLetter(l.to, w.node, byReply)
			l.echo.parent, l.echo.timeout = l, handlerPatience
		}
		w.letters = append(w.letters, l)
	}
	return w
}

func (p *plan) drawPeer(from nodeID) nodeID {
	for {
		if to := nodeID(p.below(p.nodes)); p.dials(from, to) {
			return to
		}
	}
}

// drawOnward decides what the handler of l sends to other nodes.
func (p *plan) drawOnward(l *letter) {
	add := func(to nodeID, way way) *letter {
		next := p.drawLetter(l.to, to, way)
		next.parent, l.onward = l, append(l.onward, next)
		return next
	}
	last := nodeID(p.nodes - 1)
	switch {
	case l.to == last && (!p.rings || p.topology != peers):
	case !p.rings:
		if l.mayBlock() && p.oneIn(3) {
			add(last, byCall)
		}
	case l.nesting() <= maxNesting && p.oneIn(2):
		l.retained = l.retained || l.kind != typeConcurrent
		for range pick(p, 1, 1, 1, 2) {
			to := p.drawPeer(l.to)
			if p.oneIn(4) {
				add(to, bySend).timeout = handlerPatience
			}
			p.drawOnward(add(to, byCall))
		}
	}
}

func (s *settings) dials(from, to nodeID) bool { return from < to || from > to && s.topology == peers }

func (p *plan) drawLetter(from, to nodeID, way way) *letter {
	l := &letter{
		id: uint16(len(p.letters)), from: from, to: to, way: way, kind: pick(p, typeQueued, typeQueued, typeFast, typeConcurrent, typeConcurrent),
		priority: pick(p, msgr.PriorityDefault, msgr.PriorityDefault, msgr.PriorityDefault, msgr.PriorityLow, msgr.PriorityHigh),
		body:     p.drawBody(), memory: pick(p, inSlice, inSlice, inPool, lent), retained: p.oneIn(4),
	}
	if way == byCall {
		p.drawCall(l)
	}
	if l.mayBlock() {
		l.work, l.hangs = p.upTo(pick(p, p.works...)), p.hanging && p.oneIn(6)
	}
	p.letters = append(p.letters, l)
	return l
}

func (p *plan) drawBody() body {
	most := pick(p, p.sizes...)
	if p.oneIn(60) {
		most = pick(p, 64*kib, 128*kib, 128*kib, p.maxSize)
	}
	return p.cutBody(p.below(min(most, p.maxSize+1)))
}

func (p *plan) cutBody(size int) (b body) {
	p.largest = max(p.largest, size+metadataRoom)
	text := corpus[pick(p, 0, 0, corpusHalf)+p.below(corpusHalf-size):][:size]
	for i := range b[:2] {
		if p.oneIn(2) {
			n := p.below(len(text) + 1)
			b[i], text = text[:n], text[n:]
		}
	}
	b[2] = text
	return b
}
