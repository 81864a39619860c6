package sim_test

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/sim"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// A verdict is a broken promise.
type verdict struct{ error }

// tally counts what the seeds have reached.
type tally struct{ Delivered, Replayed, Resumed, RemoteResets, GivenUp, Drained int }

// An era is the time between a conn's resets.
type era struct {
	conn   *sim.Conn
	resets int
}

// A lane is a run of messages that must arrive in order. Answers may pass
// messages that wait for credit, so they have lanes of their own.
type lane struct {
	era
	priority uint16
	kind     wire.Kind
}

type message struct {
	id       int
	lane     lane
	previous *message // in its lane
	lens     [3]int

	delivered, settled bool
}

var payload = func() (b []byte) {
	for i := range 8000 {
		b = append(b, byte(i/37))
	}
	return b
}()

func (m *message) segment(i int) []byte { return payload[(m.id*7+i*501)%2000:][:m.lens[i]] }

// A judge holds the messenger to its promises.
type judge struct {
	// calm says that nothing happens that would excuse a reset.
	calm bool

	messages    []*message
	outstanding int // neither acknowledged nor given up
	last        map[lane]*message
	resets      map[*sim.Conn]int
	// Each era of a sender is heard by one era of one receiver, and only it.
	heardBy, hears map[era]era
	total          *tally
}

func newJudge(total *tally) *judge {
	return &judge{
		last: map[lane]*message{}, resets: map[*sim.Conn]int{},
		heardBy: map[era]era{}, hears: map[era]era{}, total: total,
	}
}

func (j *judge) require(ok bool, format string, args ...any) {
	if !ok {
		panic(verdict{fmt.Errorf(format, args...)})
	}
}

func (j *judge) eraOf(c *sim.Conn) era { return era{c, j.resets[c]} }

// record notes a message that is about to be sent, and gives it its TID.
func (j *judge) record(c *sim.Conn, h *wire.Header, lens [3]int) *message {
	m := &message{id: len(j.messages), lane: lane{j.eraOf(c), h.Priority, h.Kind}, lens: lens}
	m.previous, j.last[m.lane] = j.last[m.lane], m
	j.messages = append(j.messages, m)
	j.outstanding++
	h.TID = uint64(m.id)
	return m
}

func (j *judge) Received(c *sim.Conn, in *proto.Incoming) {
	m := j.messages[in.Header.TID]
	j.require(!m.delivered, "message %d was delivered twice", m.id)
	j.require(m.previous == nil || m.previous.delivered, "message %d was delivered before the one ahead of it", m.id)
	j.require(m.lane.conn.Peer == c.Node, "message %d reached the wrong node", m.id)
	for i, segment := range in.Segments {
		j.require(bytes.Equal(segment, m.segment(i)), "message %d was damaged", m.id)
	}
	from, to := m.lane.era, j.eraOf(c)
	if _, known := j.heardBy[from]; !known {
		_, taken := j.hears[to]
		j.require(!taken, "message %d comes after a reset that its receiver was not told of", m.id)
		j.heardBy[from], j.hears[to] = to, from
	}
	j.require(j.heardBy[from] == to, "message %d crossed a reset that its sender was not told of", m.id)
	m.delivered = true
	j.total.Delivered++
}

func (j *judge) Finished(c *sim.Conn, e *proto.Envelope) {
	m := j.settle(e)
	j.require(m.delivered || !c.Session.Lossless(), "message %d was acknowledged, and never delivered", m.id)
}

func (j *judge) settle(e *proto.Envelope) *message {
	m := j.messages[e.Header.TID]
	j.require(!m.settled, "message %d left its queue twice", m.id)
	m.settled = true
	j.outstanding--
	return m
}

func (j *judge) Event(c *sim.Conn, event proto.Event) {
	if *verbose {
		fmt.Println(describe(c, event))
	}
	for _, e := range event.Unacked {
		j.settle(e)
		j.total.GivenUp++
	}
	switch event.Kind {
	case proto.Connected, proto.Accepted:
		if event.Resumed {
			j.total.Resumed++
		}
	case proto.RemoteReset:
		j.resets[c]++
		j.total.RemoteResets++
		j.require(!j.calm, "%s was reset for no reason", c.Node.Name)
	case proto.Ended:
		j.total.Replayed += int(c.Session.Sender.Replayed)
		j.require(!j.calm, "%s's conn ended for no reason: %v", c.Node.Name, event.Err)
		if event.Err == nil {
			j.checkDrained(c)
		}
	default:
	}
	// Damage is caught by a checksum or in the banner. Any other violation
	// is one end's mistake.
	if errors.Is(event.Err, wire.ErrMalformed) && !errors.Is(event.Err, wire.ErrChecksum) && !errors.Is(event.Err, proto.ErrTampered) {
		j.require(!bytes.Contains([]byte(event.Err.Error()), []byte("message")), "%s found a violation: %v", c.Node.Name, event.Err)
	}
}

// checkDrained holds a graceful close to its word. A lossy one is sure only with
// our extensions, and as far as the peer is still there to read.
func (j *judge) checkDrained(c *sim.Conn) {
	j.total.Drained++
	for _, m := range j.messages {
		if m.lane.era == j.eraOf(c) && c.Session.Lossless() {
			j.require(m.delivered, "message %d was lost in a graceful close", m.id)
		}
	}
}

func (j *judge) checkNothingLost() {
	for _, m := range j.messages {
		j.require(m.settled, "message %d, from %s to %s, made no progress once the faults stopped; its session is in state %v",
			m.id, m.lane.conn.Node.Name, m.lane.conn.Peer.Name, m.lane.conn.Session.State())
	}
}

func describe(c *sim.Conn, event proto.Event) string {
	text := fmt.Sprintf("%s: %v", c.Node.Name, event.Kind)
	if event.Resumed {
		text += ", resumed"
	}
	if event.Err != nil {
		text += ": " + event.Err.Error()
	}
	for _, e := range event.Unacked {
		text += fmt.Sprintf("; gives up %.10q", e.Head)
	}
	return text
}
