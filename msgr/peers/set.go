package peers

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// Config configures a Set. The zero Config works.
type Config struct {
	// OnMissed hears, once, of each peer that may lack a write for which [Set.Quorum] succeeded. Its
	// calls come one at a time, and must not block: note the repair, and do it elsewhere. Nil logs a warning.
	OnMissed func(Missed)
	// StragglerBytes bounds the writes that go on at each peer after their Quorum has returned. Each
	// counts as 16 KiB more than its payload. All peers together have eight times as much, and each may
	// always have one. Zero means 32 MiB, or the messenger's ConnSend if that is less.
	StragglerBytes int
	// StragglerTime is how long those may go on. Zero means 30 s.
	StragglerTime time.Duration
}

// A Peer is a member of a set.
type Peer struct {
	// Addr is as [msgr.Messenger.Connect] takes it.
	Addr string `json:"addr"`
	// Identity, unless it is empty, is the name that the peer must prove before it is sent anything.
	Identity string `json:"identity,omitempty"`
}

// A Set is some peers, each with an id. It is safe for concurrent use. It shares the messenger's
// conns, and dials a peer only when a call names it, so it needs no closing.
type Set struct {
	messenger *msgr.Messenger
	clock     clock

	updating sync.Mutex
	members  atomic.Pointer[members]

	budget     budget
	prober     prober
	delays     delays
	stragglers stragglers
}

// members never change. A call keeps the peers that it began with.
type members struct {
	byID map[string]*peer
	ids  []string // sorted
}

// An instant is the time since the set was made. It is positive, so zero can mean never.
type instant = time.Duration

type clock struct{ epoch time.Time }

func (c clock) now() instant { return time.Since(c.epoch) + 1 }

// New returns an empty set. It panics if a bound in the Config is negative.
func New(m *msgr.Messenger, config Config) *Set {
	if config.StragglerBytes < 0 || config.StragglerTime < 0 {
		panic(fmt.Sprintf("peers: Config.StragglerBytes is %d and StragglerTime is %v, and neither may be negative", config.StragglerBytes, config.StragglerTime))
	}
	config.StragglerBytes = cmp.Or(config.StragglerBytes, min(32<<20, m.Config().ConnSend.Bytes))
	config.StragglerTime = cmp.Or(config.StragglerTime, 30*time.Second)
	if config.OnMissed == nil {
		config.OnMissed = warnOfMissed(m)
	}
	s := &Set{messenger: m, clock: clock{time.Now()}, stragglers: stragglers{config: config}}
	s.members.Store(&members{})
	return s
}

// Update replaces the members. A peer that is unchanged keeps what has been learnt of it. Calls
// that have begun go on with the old members, and no conn is closed.
func (s *Set) Update(peers map[string]Peer) {
	s.updating.Lock()
	defer s.updating.Unlock()
	old, next := s.members.Load(), &members{byID: make(map[string]*peer, len(peers)), ids: slices.Sorted(maps.Keys(peers))}
	for id, want := range peers {
		p := old.byID[id]
		if p == nil || p.link.Peer != want {
			p = newPeer(s, id, want)
		}
		next.byID[id] = p
	}
	s.members.Store(next)
}

// IDs returns the members' ids, sorted. The slice is read-only.
func (s *Set) IDs() []string { return slices.Clip(s.members.Load().ids) }

// Messenger returns the one that New was given.
func (s *Set) Messenger() *msgr.Messenger { return s.messenger }

// find appends the peers with these ids, if at least k of them can be asked.
func (s *Set) find(found []*peer, ids []string, k int) ([]*peer, error) {
	if k < 1 || k > len(ids) {
		return nil, notRun{fmt.Errorf("peers: %w: k is %d, and must be between 1 and the number of ids, which is %d", msgr.CodeInvalidArgument, k, len(ids))}
	}
	byID := s.members.Load().byID
	for _, id := range ids {
		p := byID[id]
		if p == nil {
			return nil, notRun{fmt.Errorf("%w: %q", ErrUnknownPeer, id)}
		}
		found = append(found, p)
	}
	return found, nil
}

// Call calls one peer. If that is down it fails at once, whatever the messenger's policy.
func (s *Set) Call(ctx context.Context, id string, request *msgr.Message) (*msgr.Message, error) {
	var room [1]*peer
	found, err := s.find(room[:0], []string{id}, 1)
	if err != nil {
		return nil, err
	}
	failFast := *request
	failFast.FailFast = true
	reply, err := found[0].ask(ctx, directed, func(ctx context.Context, _ Peer, conn *msgr.Conn) (*msgr.Message, error) {
		return conn.Call(ctx, &failFast)
	})
	if err != nil {
		return nil, &Error{Needed: 1, Failures: []Failure{{id, err}}, causes: []error{err}}
	}
	return reply, nil
}

// Wait returns when no write is straggling, and Config.OnMissed has heard of all that were missed,
// or when ctx ends. Call it after the last [Set.Quorum], before closing the messenger.
func (s *Set) Wait(ctx context.Context) error {
	if err := msgr.CanWait(); err != nil {
		return err
	}
	return s.stragglers.awaitNone(ctx)
}
