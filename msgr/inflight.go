package msgr

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/outbox"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// A CallState says how far a call has come.
type CallState string

// The first three are those of our calls, and the rest those of the peers'.
const (
	// CallBlocked waits for room in the send queue, and has no TID yet.
	CallBlocked CallState = "blocked"
	// CallUnsent waits for the peer to have room, or for a socket.
	CallUnsent CallState = "unsent"
	// CallSent waits for its answer.
	CallSent CallState = "sent"
	// CallQueued waits for its handler to begin.
	CallQueued CallState = "queued"
	// CallRunning is in its handler.
	CallRunning CallState = "running"
	// CallRetained has outlived its handler, and has had no answer.
	CallRetained CallState = "retained"
	// CallAnswered has had its answer, or that waits for room, and has not been released.
	CallAnswered CallState = "answered"
)

// CallInfo describes a call or a stream that is in progress.
type CallInfo struct {
	Conn ConnID `json:"conn"`
	// Peer is the conn's target, and PeerName what the peer calls itself.
	Peer     string `json:"peer"`
	PeerName Name   `json:"peer_name"`
	// Ours says that we are the caller.
	Ours bool `json:"ours"`
	// TID is the same at both ends.
	TID    TID           `json:"tid"`
	Type   MessageType   `json:"type"`
	Stream bool          `json:"stream"`
	State  CallState     `json:"state"`
	Age    time.Duration `json:"age_ns"`
	// Left is the time until its deadline: negative after that, and zero if it has none.
	Left time.Duration `json:"left_ns,omitempty"`
	// Abandoned says that the peer has given it up, or has gone.
	Abandoned bool `json:"abandoned,omitempty"`
}

// OldestCalls returns the oldest calls in progress, ours and the peers', up to limit of them,
// and the number of them all. It waits for each loop, and takes a moment for every message
// there. A Ceph peer does not mark its calls, so those are found only by [Messenger.Holders].
func (m *Messenger) OldestCalls(ctx context.Context, limit int) (oldest []CallInfo, total int, err error) {
	lists, err := askLoops(ctx, m, func(w *worker, conns []*Conn) *callList {
		list := &callList{limit: max(limit, 0)}
		list.addTheirs(w)
		for _, c := range conns {
			list.addOurs(c)
		}
		return list
	})
	if err != nil {
		return nil, 0, err
	}
	all := callList{limit: max(limit, 0), calls: m.blocked.all()}
	all.total = len(all.calls)
	for _, list := range lists {
		all.calls, all.total = append(all.calls, list.calls...), all.total+list.total
	}
	all.trim()
	now := m.now()
	for _, k := range all.calls {
		oldest = append(oldest, k.describe(now))
	}
	return oldest, all.total, nil
}

// A listedCall is a CallInfo that lacks its conn and its times.
type listedCall struct {
	info            CallInfo
	conn            *Conn
	since, deadline proto.Time
}

func (k listedCall) describe(now proto.Time) CallInfo {
	info := k.info
	info.Conn, info.Peer, info.PeerName, info.Age = k.conn.id, k.conn.target, k.conn.Peer().Name, max(now-k.since, 0)
	if k.deadline != 0 {
		info.Left = cmp.Or(k.deadline-now, -1)
	}
	return info
}

// A callList counts the calls that it is given, and keeps the oldest.
type callList struct {
	limit, total int
	calls        []listedCall
}

func (l *callList) add(k listedCall) {
	l.total++
	l.calls = append(l.calls, k)
	if len(l.calls)/2 > l.limit {
		l.trim()
	}
}

func (l *callList) trim() {
	slices.SortFunc(l.calls, func(a, b listedCall) int {
		return cmp.Or(cmp.Compare(a.since, b.since), cmp.Compare(a.conn.id, b.conn.id), cmp.Compare(a.info.TID, b.info.TID))
	})
	l.calls = l.calls[:min(len(l.calls), l.limit)]
}

// addTheirs runs on the worker's loop.
func (l *callList) addTheirs(w *worker) {
	for in := range w.slabs.held {
		if in.kind != wire.KindRequest {
			continue
		}
		info := CallInfo{TID: in.tid, Type: in.messageType, Stream: in.stream != nil, Abandoned: in.caller.Load() != callerWaits}
		switch {
		case in.answered.Load():
			info.State = CallAnswered
		case in.holdState() == HoldRetained:
			info.State = CallRetained
		case in.begun.Load():
			info.State = CallRunning
		default:
			info.State = CallQueued
		}
		l.add(listedCall{info, in.conn, in.since, in.deadline})
	}
}

// addOurs runs on the conn's loop.
func (l *callList) addOurs(c *Conn) {
	if !c.ours.Any() {
		return
	}
	c.driver.settle() // So that the session has every request.
	unsent := map[TID]bool{}
	for e := range c.driver.session.Waiting(c.worker.now()) {
		if e.Header.Kind.IsCall() {
			unsent[TID(e.Header.TID)] = true
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for k := range c.ours.All() {
		info := CallInfo{Ours: true, TID: k.tid, Type: k.messageType, Stream: k.stream != nil, State: CallSent}
		began, collected := c.callTimes.Began(uint64(k.tid))
		if !collected {
			began = c.worker.now()
		}
		if !collected || unsent[k.tid] {
			info.State = CallUnsent
		}
		l.add(listedCall{info, c, cmp.Or(k.since, began), k.deadline})
	}
}

// blockedCalls are those of ours that wait for room, and so are not yet among their conns'.
type blockedCalls struct {
	mu    sync.Mutex
	calls map[*call]listedCall
}

// admitListedLocked is admitLocked, with a call on the list of blocked ones meanwhile.
func (c *Conn) admitListedLocked(ctx context.Context, t MessageType, size outbox.Size, o *sendOptions) (wire.Level, error) {
	if k := o.call; k != nil {
		info := CallInfo{Ours: true, Type: t, Stream: k.stream != nil, State: CallBlocked}
		o.since = c.messenger.now()
		c.messenger.blocked.add(k, listedCall{info, c, o.since, o.deadline})
		defer c.messenger.blocked.remove(k)
	}
	return c.admitLocked(ctx, size, o)
}

func (b *blockedCalls) add(k *call, listed listedCall) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.calls == nil {
		b.calls = map[*call]listedCall{}
	}
	b.calls[k] = listed
}

func (b *blockedCalls) remove(k *call) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.calls, k)
}

func (b *blockedCalls) all() []listedCall {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Collect(maps.Values(b.calls))
}
