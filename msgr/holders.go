package msgr

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/asyncmsgr/asyncmsgr/internal/bytesize"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/outbox"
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
	// These three are zero for HoldArriving and HoldUnacknowledged. TypeName is as in [CallInfo].
	Type     MessageType   `json:"type"`
	TypeName string        `json:"type_name,omitempty"`
	Oldest   time.Duration `json:"oldest_ns"`
	Throttle
}

// String describes the holder for a log.
func (h Holder) String() string {
	text := fmt.Sprintf("conn %d (%s): %d messages of %s, %s", h.Conn, h.Peer, h.Messages, bytesize.About(h.Bytes), h.State)
	if h.State == HoldArriving || h.State == HoldUnacknowledged {
		return text
	}
	return fmt.Sprintf("%s, of type %s, the oldest for %v", text, label(h.Type, h.TypeName), h.Oldest.Round(time.Millisecond))
}

// Holders says what takes the messenger's room, the largest first. It includes conns that
// have ended. It waits for each loop, and takes a moment for every message there.
func (m *Messenger) Holders(ctx context.Context) ([]Holder, error) {
	tallies, err := askLoops(ctx, m, tallyOf)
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
func askLoops[T any](ctx context.Context, m *Messenger, ask func([]*Conn) T) ([]T, error) {
	if caller() == onLoop {
		return nil, errWaitOnLoop
	}
	conns, found := map[*worker][]*Conn{}, make(chan T, len(m.workers))
	for _, c := range m.unretired() {
		conns[c.worker] = append(conns[c.worker], c)
	}
	for _, w := range m.workers {
		posted := w.loop.Post(func() {
			for _, c := range conns[w] {
				c.driver.settle() // So that the tables have everything.
			}
			found <- ask(conns[w])
		})
		if !posted {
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

func (t tally) add(c *Conn, key Holder, load room.Load, age time.Duration) {
	if load.Messages <= 0 {
		return
	}
	key.Conn, key.Peer = c.id, c.target
	h := cmp.Or(t[key], key)
	h.Throttle, h.Oldest = Throttle(room.Load(h.Throttle).Plus(load)), max(h.Oldest, age)
	t[key] = h
}

func tallyOf(conns []*Conn) tally {
	t := tally{}
	for _, c := range conns {
		now, s, written := c.worker.now(), c.driver.session, room.Load(c.Stats().SendQueue)
		for r := range c.driver.inbox.requests.All {
			state := HoldQueued
			if r.has(flagReturned) {
				state = HoldRetained
			}
			if !r.unloaded && r.in.refs.Load() > 0 {
				t.add(c, Holder{State: state, Type: r.in.messageType, TypeName: r.typeName()}, room.One(int(r.in.size)), now-r.arrivedAt)
			}
		}
		t.add(c, Holder{State: HoldArriving}, s.Receiver.Arriving(), 0)
		for e, since := range s.Sender.Waiting(now) {
			unsent := Holder{State: HoldUnsent, Type: MessageType(e.Header.Type), TypeName: c.driver.sentTypeName(&e.Header)}
			t.add(c, unsent, room.One(e.Size()), now-since)
			if e.Account != outbox.Uncharged {
				written = written.Minus(room.One(e.Size()))
			}
		}
		t.add(c, Holder{State: HoldUnacknowledged}, room.Load{Bytes: written.Bytes, Messages: s.Sender.Unacked()}, 0)
	}
	return t
}
