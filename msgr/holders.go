package msgr

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
)

// A HoldState says why messages take room.
type HoldState string

const (
	// HoldArriving messages are partly received.
	HoldArriving HoldState = "arriving"
	// HoldQueued messages wait for their dispatcher, or are in it.
	HoldQueued HoldState = "queued"
	// HoldRetained messages wait for [Message.Release].
	HoldRetained HoldState = "retained"
	// HoldReply is for replies that Call has returned, which wait for Release too. Those of
	// up to 1 KiB take no room.
	HoldReply HoldState = "unreleased replies"
	// HoldUnsent messages wait for the peer to have room, or for a socket.
	HoldUnsent HoldState = "unsent"
	// HoldUnacknowledged messages have been written on a lossless conn.
	HoldUnacknowledged HoldState = "unacknowledged"
)

func (s HoldState) sending() bool { return s == HoldUnsent || s == HoldUnacknowledged }

// A Holder is a conn's messages of one type, that take room for one reason.
type Holder struct {
	Conn  ConnID    `json:"conn"`
	Peer  string    `json:"peer"`
	State HoldState `json:"state"`
	// Type and Oldest are zero for HoldArriving and HoldUnacknowledged.
	Type   MessageType   `json:"type"`
	Oldest time.Duration `json:"oldest_ns"`
	Throttle
}

// String describes the holder for a log.
func (h Holder) String() string {
	text := fmt.Sprintf("conn %d (%s): %d messages of %d bytes, %s", h.Conn, h.Peer, h.Messages, h.Bytes, h.State)
	if h.State == HoldArriving || h.State == HoldUnacknowledged {
		return text
	}
	return fmt.Sprintf("%s, of type %d, the oldest for %v", text, h.Type, h.Oldest.Round(time.Millisecond))
}

// Holders says what takes the messenger's room, the largest first. It includes conns that
// have ended. It waits for each loop, and takes a moment for every message there.
func (m *Messenger) Holders(ctx context.Context) ([]Holder, error) {
	tallies, err := askLoops(ctx, m, (*worker).tally)
	if err != nil {
		return nil, err
	}
	var all []Holder
	for _, t := range tallies {
		all = slices.AppendSeq(all, maps.Values(t))
	}
	slices.SortFunc(all, func(a, b Holder) int {
		return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(b.Messages, a.Messages), cmp.Compare(a.Conn, b.Conn))
	})
	return all, nil
}

// askLoops has each loop answer a question about its own conns, those that have ended included.
func askLoops[T any](ctx context.Context, m *Messenger, ask func(*worker, []*Conn) T) ([]T, error) {
	if caller() == onLoop {
		return nil, errWaitOnLoop
	}
	conns, found := map[*worker][]*Conn{}, make(chan T, len(m.workers))
	for _, c := range m.unretired() {
		conns[c.worker] = append(conns[c.worker], c)
	}
	for _, w := range m.workers {
		if !w.loop.Post(func() { found <- ask(w, conns[w]) }) {
			return nil, errMessengerClosed
		}
	}
	var answers []T
	for range m.workers {
		select {
		case answer := <-found:
			answers = append(answers, answer)
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	return answers, nil
}

// A tally sums messages under a Holder that has no amounts.
type tally map[Holder]Holder

func (t tally) add(c *Conn, state HoldState, messageType MessageType, load room.Load, age time.Duration) {
	if load.Messages <= 0 {
		return
	}
	key := Holder{Conn: c.id, Peer: c.target, State: state, Type: messageType}
	h := cmp.Or(t[key], key)
	h.Throttle, h.Oldest = Throttle(room.Load(h.Throttle).Plus(load)), max(h.Oldest, age)
	t[key] = h
}

func (w *worker) tally(conns []*Conn) tally {
	t, now := tally{}, w.now()
	for in := range w.slabs.held {
		t.add(in.conn, in.holdState(), in.messageType, room.One(in.size()), now-in.since)
	}
	for _, c := range conns {
		s, written := c.driver.session, room.Load(c.Stats().SendQueue)
		t.add(c, HoldArriving, 0, s.Arriving(), 0)
		for e, since := range s.Waiting(now) {
			t.add(c, HoldUnsent, MessageType(e.Header.Type), e.Load(), now-since)
			written = written.Minus(e.Load())
		}
		t.add(c, HoldUnacknowledged, 0, room.Load{Bytes: written.Bytes, Messages: s.Unacked()}, 0)
	}
	return t
}

func (in *inbound) holdState() HoldState {
	switch {
	case in.isReply:
		return HoldReply
	case in.refs.Load()&dispatcherRef != 0:
		return HoldQueued
	}
	return HoldRetained
}
