package msgrtest

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/notify"
)

// A Plan says which faults strike the bytes that each socket of a [Faulty]
// receives. The zero Plan has none.
type Plan struct {
	// Seed picks the places. With one seed, the nth socket meets its faults at
	// the same offsets of its stream in every run.
	Seed uint64
	// CutEvery, CorruptEvery and StallEvery are the mean numbers of bytes
	// before a cut, between flipped bits, and between stalls. Zero means never.
	CutEvery, CorruptEvery, StallEvery int
	// StallFor is how long each of those stalls lasts.
	StallFor time.Duration
	// Delay holds back every byte. A socket holds up to 4 MiB in this way.
	Delay time.Duration
}

// Counts says how many faults have struck.
type Counts struct {
	Cuts, Corruptions, Stalls uint64
}

// A Faulty is a stack that injects faults into another. Cuts, and the stall of
// [Faulty.Stall], affect both directions of a socket; the others affect what it
// receives, so wrap both ends to have them both ways. A Faulty is safe for
// concurrent use.
type Faulty struct {
	stack msgr.Stack

	plan    atomic.Pointer[Plan]
	stalled atomic.Bool
	corrupt atomic.Bool   // the next byte that any socket receives
	era     atomic.Uint64 // sockets of earlier eras are cut
	opened  atomic.Uint64

	cuts, corruptions, stalls atomic.Uint64

	mu      sync.Mutex
	sockets map[*notify.Notifier]struct{}
}

// NewFaulty wraps a stack.
func NewFaulty(stack msgr.Stack, plan Plan) *Faulty {
	f := &Faulty{stack: stack, sockets: map[*notify.Notifier]struct{}{}}
	f.SetPlan(plan)
	return f
}

// SetPlan replaces the plan, for open sockets too.
func (f *Faulty) SetPlan(plan Plan) { f.plan.Store(&plan) }

// Cut resets every open socket. Once it returns, none of them carries another
// byte. New sockets work.
func (f *Faulty) Cut() {
	f.era.Add(1)
	f.wakeAll()
}

// Stall stops every socket from reading and writing, as if the process were
// frozen, until [Faulty.Resume]. New sockets connect, and then stall too.
func (f *Faulty) Stall() {
	if !f.stalled.Swap(true) {
		f.stalls.Add(1)
	}
}

// Resume ends a [Faulty.Stall], with nothing lost.
func (f *Faulty) Resume() {
	f.stalled.Store(false)
	f.wakeAll()
}

// Corrupt flips a bit of the next byte that any socket receives.
func (f *Faulty) Corrupt() { f.corrupt.Store(true) }

// Counts returns how many faults have struck, by plan or on demand.
func (f *Faulty) Counts() Counts {
	return Counts{Cuts: f.cuts.Load(), Corruptions: f.corruptions.Load(), Stalls: f.stalls.Load()}
}

func (f *Faulty) wakeAll() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for socket := range f.sockets {
		socket.Wake()
	}
}

// Open implements [msgr.Stack].
func (f *Faulty) Open(host msgr.Host) (msgr.Network, error) {
	network, err := f.stack.Open(host)
	if err != nil {
		return nil, fmt.Errorf("msgrtest: %w", err)
	}
	return faultyNetwork{Network: network, faulty: f}, nil
}

// InProcess answers for the wrapped stack: see [msgr.InProcess].
func (f *Faulty) InProcess() bool { return msgr.InProcess(f.stack) }

// NeedsDescriptors answers for the wrapped stack: see [msgr.NeedsDescriptors].
func (f *Faulty) NeedsDescriptors() bool { return msgr.NeedsDescriptors(f.stack) }

type faultyNetwork struct {
	msgr.Network
	faulty *Faulty
}

func (n faultyNetwork) Unwrap() []msgr.Network { return []msgr.Network{n.Network} }

func (n faultyNetwork) Listen(addr string, accept func(msgr.ConnectedSocket)) (msgr.ServerSocket, error) {
	return n.Network.Listen(addr, func(inner msgr.ConnectedSocket) {
		s := n.faulty.newSocket(inner.Loop())
		s.inner = inner
		s.attach()
		accept(s)
	})
}

func (n faultyNetwork) Dial(loop *eventloop.Loop, to msgr.DialTarget, handler msgr.SocketHandler) msgr.ConnectedSocket {
	s := n.faulty.newSocket(loop)
	s.dialler = handler
	s.inner = n.Network.Dial(loop, to, below{s})
	return s
}

// A hazard is one kind of fault on one stream. Each draws from its own
// generator, so where it strikes does not depend on how the stream is batched.
type hazard struct {
	rand *rand.Rand
	mean int
	next int // how many bytes pass before it strikes
}

func newHazard(mean int, seed, stream uint64) hazard {
	h := hazard{rand: rand.New(rand.NewPCG(seed, stream)), mean: mean}
	if mean > 0 {
		h.next = h.rand.IntN(2 * mean)
	}
	return h
}

// pass returns the offsets at which the fault strikes the next n bytes.
func (h *hazard) pass(n int) (offsets []int) {
	if h.mean <= 0 {
		return nil
	}
	for ; h.next < n; h.next += 1 + h.rand.IntN(2*h.mean-1) {
		offsets = append(offsets, h.next)
	}
	h.next -= n
	return offsets
}
