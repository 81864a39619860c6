package msgr

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
)

// A CallState says how far a call has come.
type CallState string

// The first two are those of our calls, and the rest those of the peers'.
const (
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
	// CallAnswered has had its answer, or that waits for the link, and has not been released.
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
	TID  TID         `json:"tid"`
	Type MessageType `json:"type"`
	// TypeName is from Config.TypeNames, or is that of a gRPC method, or is empty.
	TypeName string        `json:"type_name,omitempty"`
	Stream   bool          `json:"stream"`
	State    CallState     `json:"state"`
	Age      time.Duration `json:"age_ns"`
	// Left is the time until its deadline: negative after that, and zero if it has none.
	Left time.Duration `json:"left_ns,omitempty"`
	// Abandoned says that the peer has given it up, or has gone.
	Abandoned bool `json:"abandoned,omitempty"`
}

// OldestCalls returns the oldest calls in progress, ours and the peers', up to limit of them,
// and the number of them all. It waits for each loop, and takes a moment for every message
// there. A Ceph peer does not mark its calls, so those are found only by [Messenger.Holders].
func (m *Messenger) OldestCalls(ctx context.Context, limit int) (oldest []CallInfo, total int, err error) {
	lists, err := askLoops(ctx, m, func(conns []*Conn) *callList {
		list := &callList{limit: max(limit, 0)}
		for _, c := range conns {
			list.addAll(c)
		}
		return list
	})
	if err != nil {
		return nil, 0, err
	}
	all := callList{limit: max(limit, 0)}
	for _, list := range lists {
		all.calls, all.total = append(all.calls, list.calls...), all.total+list.total
	}
	all.trim()
	return all.calls, all.total, nil
}

// A callList counts the calls that it is given, and keeps the oldest.
type callList struct {
	limit, total int
	calls        []CallInfo
}

// addAll runs on the conn's loop.
func (l *callList) addAll(c *Conn) {
	now, name := c.worker.now(), c.Peer().Name
	add := func(info CallInfo, since, deadline proto.Time) {
		info.Conn, info.Peer, info.PeerName, info.Age = c.id, c.target, name, now-since
		if deadline != 0 {
			info.Left = cmp.Or(deadline-now, -1)
		}
		l.total++
		if l.calls = append(l.calls, info); len(l.calls)/2 > l.limit {
			l.trim()
		}
	}
	for k := range c.driver.calls.table.All {
		info := CallInfo{Ours: true, TID: k.tid, Type: k.messageType, TypeName: c.messenger.typeName(k.messageType, k.front), Stream: k.stream != nil, State: CallSent}
		if k.ticket.Seq() == 0 {
			info.State = CallUnsent
		}
		add(info, k.since, k.deadline)
	}
	for r := range c.driver.inbox.requests.All {
		if r.isCall && !r.has(flagReleased) {
			info := CallInfo{TID: r.in.tid, Type: r.in.messageType, TypeName: r.typeName(), Stream: r.stream != nil, State: stateOf(r)}
			info.Abandoned = r.has(flagAbandoned)
			add(info, r.arrivedAt, r.job.Deadline)
		}
	}
}

func stateOf(r *request) CallState {
	switch {
	case r.has(flagClaimed):
		return CallAnswered
	case r.has(flagReturned):
		return CallRetained
	case r.has(flagBegun):
		return CallRunning
	}
	return CallQueued
}

func (l *callList) trim() {
	slices.SortFunc(l.calls, func(a, b CallInfo) int {
		return cmp.Or(cmp.Compare(b.Age, a.Age), cmp.Compare(a.Conn, b.Conn), cmp.Compare(a.TID, b.TID))
	})
	l.calls = l.calls[:min(len(l.calls), l.limit)]
}
