package clustersim

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// A judge is told of all that the cluster does and sees, and finds the faults.
// This file has what it knows. Its rules are in the other judge_*_test.go.
type judge struct {
	plan *plan
	*history
	// loans counts the lent buffers that have not come back.
	loans atomic.Int64

	mu      sync.Mutex
	fates   []fate // by the letter's id
	watched []watched
	conns   map[*msgr.Conn]*connRecord
	lives   map[*process]*life
	nodes   [len(entityTypes)]nodeRecord
	// latest has the id of the last letter that was dispatched in each lane.
	latest map[lane]uint16
	// refused says that a dial was refused which a Shutdown may be waiting for.
	refused bool
	// calmSince is when the last trouble ended.
	calmSince time.Duration
}

// A nodeRecord has a node's excuses so far.
type nodeRecord struct {
	// shaken says that its sockets may have failed, and garbled that their bytes
	// may have been damaged.
	shaken, garbled bool
	// upsets counts the times that it has ended sessions, or begun to.
	upsets int
	// drains counts those of them that were a Shutdown with time enough.
	drains int
	// polite says that it has begun a Shutdown or a Conn.Close, and so may say goodbye.
	polite bool
}

func newJudge(p *plan, h *history) *judge {
	j := &judge{
		plan: p, history: h, fates: make([]fate, len(p.letters)),
		conns: map[*msgr.Conn]*connRecord{}, lives: map[*process]*life{}, latest: map[lane]uint16{},
	}
	for i := range j.nodes {
		j.nodes[i].shaken = p.wire.CutEvery > 0
	}
	return j
}

// lock is for a method's first line: defer j.lock()().
func (j *judge) lock() (unlock func()) {
	j.mu.Lock()
	return j.mu.Unlock
}

func (j *judge) shaken(id nodeID) {
	defer j.lock()()
	j.nodes[id].shaken = true
}

func (j *judge) garbled(id nodeID) {
	defer j.lock()()
	j.nodes[id].garbled = true
}

func (j *judge) upset(id nodeID) {
	defer j.lock()()
	j.nodes[id].upsets++
}

func (j *judge) shuttingDown(id nodeID, limit time.Duration) {
	defer j.lock()()
	j.nodes[id].upsets++
	j.nodes[id].polite = true
	if limit == shutdownTime {
		j.nodes[id].drains++
	}
}

// soleShutdownLocked reports whether one unhurried Shutdown is all that has happened.
// It then has no excuse for failing, or for failing a call that has begun.
func (j *judge) soleShutdownLocked() bool {
	drains := 0
	for _, n := range j.nodes {
		if n.shaken || n.upsets > n.drains {
			return false
		}
		drains += n.drains
	}
	return drains == 1 && !j.refused
}

func (j *judge) troubleEnded() {
	defer j.lock()()
	j.calmSince = j.now()
}

// disturbedLocked reports whether anything has befallen either end of a letter's way.
func (j *judge) disturbedLocked(l *letter) bool {
	disturbed := func(n nodeRecord) bool { return n.shaken || n.upsets > 0 }
	return disturbed(j.nodes[l.from]) || disturbed(j.nodes[l.to])
}

// mayResetLocked reports whether anything so far could have ended a session between
// two nodes.
func (j *judge) mayResetLocked(a, b nodeID) bool {
	excuses := func(n nodeRecord) bool { return n.upsets > 0 || n.garbled || n.shaken && j.plan.topology == lossy }
	return excuses(j.nodes[a]) || excuses(j.nodes[b])
}

func (j *judge) hung(what string) {
	defer j.lock()()
	j.fail("%s hangs; these are unfinished: %v", what, j.unfinishedLocked())
	j.keepStacks()
}

// conclude applies the rules that need the whole run.
func (j *judge) conclude() {
	defer j.lock()()
	j.concludeLettersLocked()
	j.concludeCallsLocked()
	j.concludeConnsLocked()
	if n := j.loans.Load(); n != 0 {
		j.fail("%d lent buffers never came back", n)
	}
}
