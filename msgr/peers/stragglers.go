package peers

import (
	"context"
	"fmt"
	"sync"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

const (
	// stragglerOverhead stands for a straggler's goroutines and records.
	stragglerOverhead = 16 << 10
	// peersPerSet is how many times Config.StragglerBytes all the peers may hold together.
	peersPerSet = 8
)

// Missed is a write that a peer may lack, although its quorum was met.
type Missed struct {
	ID string
	// Request is a read-only copy. Its Bufs are valid until OnMissed returns, and the rest may be kept.
	Request *msgr.Message
	// Err wraps [ErrDropped] if the set gave up on it, and [msgr.ErrNotRun] if it certainly did not run.
	Err error
}

func warnOfMissed(m *msgr.Messenger) func(Missed) {
	log := m.Logger()
	return func(missed Missed) {
		log.Warn().Str("peer", missed.ID).Err(missed.Err).Msg("a replica has missed a write: set peers.Config.OnMissed to repair it")
	}
}

type load struct{ writes, bytes int }

func weightOf(request *msgr.Message) int { return sizeOf(request) + stragglerOverhead }

// stragglers accounts for a set's writes from their Quorum's return until they have ended, and
// the application has heard of those that were missed.
type stragglers struct {
	config Config

	mu sync.Mutex
	// held adds up the peers' bytes, and followed counts the quorums that are not over.
	held, followed int
	// unheard waits for OnMissed. unheardBytes also has those that it is being told of, so a goroutine
	// is at that unless it is zero.
	unheard      []Missed
	unheardBytes int
	// changed, unless it is nil, is closed when there is news for await.
	changed chan struct{}
}

// admit returns what it has charged, or zero. A peer may hold no more than is left for all the
// others. So however many freeze, they leave the healthy ones some.
func (s *stragglers) admit(p *peer, request *msgr.Message) (weight int) {
	weight = weightOf(request)
	s.mu.Lock()
	defer s.mu.Unlock()
	own, limit := &p.straggling, s.config.StragglerBytes
	if want := own.bytes + weight; own.writes > 0 && (want > limit || (want+s.held)/peersPerSet > limit) {
		return 0
	}
	own.writes, own.bytes, s.held = own.writes+1, own.bytes+weight, s.held+weight
	return weight
}

func (s *stragglers) release(p *peer, weight int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	own := &p.straggling
	own.writes, own.bytes, s.held = own.writes-1, own.bytes-weight, s.held-weight
}

func (s *stragglers) of(p *peer) load {
	s.mu.Lock()
	defer s.mu.Unlock()
	return p.straggling
}

func (s *stragglers) begin() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.followed++
}

func (s *stragglers) end() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.followed--
	s.announceLocked()
}

// report takes over the request.
func (s *stragglers) report(missed Missed) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.unheardBytes == 0 {
		go s.tell()
	}
	s.unheard, s.unheardBytes = append(s.unheard, missed), s.unheardBytes+weightOf(missed.Request)
}

func (s *stragglers) tell() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.unheard) > 0 {
		missed, weight := s.unheard[0], weightOf(s.unheard[0].Request)
		s.unheard[0], s.unheard = Missed{}, s.unheard[1:]
		s.mu.Unlock()
		s.config.OnMissed(missed)
		free(missed.Request)
		s.mu.Lock()
		s.unheardBytes -= weight
		s.announceLocked()
	}
}

// awaitReports holds a new write back while OnMissed is far behind. No report may be lost, and they must not pile up.
func (s *stragglers) awaitReports(ctx context.Context) error {
	if err := s.await(ctx, func() bool { return s.unheardBytes <= s.config.StragglerBytes }); err != nil {
		return notRun{fmt.Errorf("peers: %w, while waiting for Config.OnMissed to catch up", err)}
	}
	return nil
}

func (s *stragglers) awaitNone(ctx context.Context) error {
	return s.await(ctx, func() bool { return s.followed == 0 && s.unheardBytes == 0 })
}

func (s *stragglers) await(ctx context.Context, done func() bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for !done() {
		if ctx.Err() != nil {
			return causeOf(ctx)
		}
		if s.changed == nil {
			s.changed = make(chan struct{})
		}
		changed := s.changed
		s.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		s.mu.Lock()
	}
	return nil
}

func (s *stragglers) announceLocked() {
	if s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
}
