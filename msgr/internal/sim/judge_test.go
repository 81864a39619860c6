package sim_test

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/sim"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// A verdict is a broken promise.
type verdict struct{ error }

// A tally counts how often the seeds have reached each thing.
type tally map[string]int

// An era is the time between a conn's resets.
type era struct {
	conn   *sim.Conn
	resets int
}

// A stream is one end's part of a call that has a flow of its own.
type stream struct {
	flow              proto.Flow
	era               era
	tid               uint64
	priority          uint16
	answered, dropped bool
}

type message struct {
	id       int
	era      era
	header   wire.Header
	lens     [3]int
	stream   *stream
	deadline proto.Time
	// ticket is nil unless its sender waits for it. Its data is then lent, until returned.
	ticket              *proto.Ticket
	returned, withdrawn bool

	// settled says that its sender no longer keeps it, and written that it had been numbered by then.
	settled, written bool
	// excused says that it has been taken back, and need not arrive.
	excused bool
	// forbidden, unless it is empty, is why it must not arrive any more.
	forbidden string
	// delivered says that it has arrived, and late that its receiver had said goodbye.
	delivered, late bool
}

const largest = 300 << 10

var payload = func() (b []byte) {
	for i := range largest + 2000 {
		b = append(b, byte(i/37))
	}
	return b
}()

func (m *message) segment(i int) []byte { return payload[(m.id*7+i*501)%2000:][:m.lens[i]] }

func (m *message) size() int { return m.lens[0] + m.lens[1] + m.lens[2] }

func (m *message) depth() wire.Depth { return m.header.Level.Depth() }

// A judge holds the messenger to its promises.
type judge struct {
	// calm says that nothing happens that would excuse a reset, and corrupts that bytes get damaged.
	calm, corrupts bool

	messages []*message
	largest  int
	resets   map[*sim.Conn]int
	// Each era of a sender is heard by one era of one receiver, and only it.
	heardBy, hears map[era]era
	// inDoubt is how many one-way messages each lossy conn that has ended said that it may have lost.
	inDoubt map[*sim.Conn]int
	reached tally
}

func newJudge(reached tally) *judge {
	return &judge{resets: map[*sim.Conn]int{}, heardBy: map[era]era{}, hears: map[era]era{}, inDoubt: map[*sim.Conn]int{}, reached: reached}
}

func (j *judge) require(ok bool, format string, args ...any) {
	if !ok {
		panic(verdict{fmt.Errorf(format, args...)})
	}
}

func (j *judge) reach(what string, reached bool) {
	if reached {
		j.reached[what]++
	} else {
		j.reached[what] += 0
	}
}

func (j *judge) eraOf(c *sim.Conn) era { return era{c, j.resets[c]} }

// record notes a message that is about to be sent. Its id travels as its version.
func (j *judge) record(m *message) {
	m.id, m.header.Version = len(j.messages), uint16(len(j.messages))
	j.messages, j.largest = append(j.messages, m), max(j.largest, m.size())
	logf("%s: queues %d, %v bytes, %+v", m.era.conn.Node.Name, m.id, m.lens, m.header)
}

func (j *judge) forbid(m *message, why string) {
	j.require(!m.delivered, "message %d has arrived, though %s", m.id, why)
	m.forbidden = why
}

// ordered reports whether a message must not pass one that was queued before it.
func (j *judge) ordered(earlier, m *message) bool {
	a, b := &earlier.header, &m.header
	switch {
	case earlier.era != m.era || a.Priority != b.Priority:
		return false
	case a.Kind.InCall() || b.Kind.InCall():
		passes := func(h *wire.Header) bool { return h.Kind.IsSignal() && wire.Signal(h.Type).PassesData() }
		return m.stream != nil && m.stream == earlier.stream && !passes(a) && !passes(b)
	case a.Kind.IsCall() && b.Kind.IsCall():
		return a.Level == b.Level
	case a.Kind.IsCall(): // A nested call may take a one-way message along.
		return !slices.ContainsFunc(j.messages[m.id:], func(later *message) bool {
			return later.era == m.era && later.header.Priority == b.Priority && later.depth() > 0
		})
	}
	return true
}

func (j *judge) Received(c *sim.Conn, in *proto.Incoming) {
	m := j.messages[in.Header.Version]
	logf("%s: delivers %d, as %d", c.Node.Name, m.id, in.Header.Seq)
	j.require(!m.delivered, "message %d was delivered twice", m.id)
	j.require(m.forbidden == "", "message %d was delivered, though %s", m.id, m.forbidden)
	j.require(m.era.conn.Peer == c.Node, "message %d reached the wrong node", m.id)
	for _, earlier := range j.messages[:m.id] {
		if !earlier.delivered && j.ordered(earlier, m) {
			j.require(earlier.excused, "message %d was delivered before message %d", m.id, earlier.id)
			j.forbid(earlier, "a later one has passed it")
		}
	}
	j.checkContents(c, m, in)
	j.checkRoom(c, in.Header.Level)

	from, to := m.era, j.eraOf(c)
	if _, known := j.heardBy[from]; !known {
		_, taken := j.hears[to]
		j.require(!taken, "message %d comes after a reset that its receiver was not told of", m.id)
		j.heardBy[from], j.hears[to] = to, from
	}
	j.require(j.heardBy[from] == to, "message %d crossed a reset that its sender was not told of", m.id)
	m.delivered, m.late = true, c.Session.WroteAll()
	j.reach("delivered", true)
	j.reach("discarded", in.Discarded)
	j.reach("landed", in.Landed.Len() > 0)
	j.reach("taken along", !c.Node.Config.AsCeph && in.Header.Level != m.header.Level)
}

func (j *judge) checkContents(c *sim.Conn, m *message, in *proto.Incoming) {
	want, got := m.header, in.Header
	if want.Seq, want.Ack = got.Seq, got.Ack; c.Node.Config.AsCeph {
		want.Kind, want.Level = got.Kind, got.Level
	} else if want.Kind == wire.KindPlain {
		want.Level = got.Level
	}
	j.require(got == want, "message %d has the header %+v", m.id, got)
	if in.Discarded {
		j.require(!c.Wants(wire.TransferOf(&m.header)), "message %d was discarded, and is wanted", m.id)
		return
	}
	for i, segment := range in.Segments {
		j.require(bytes.Equal(segment, m.segment(i)), "message %d was damaged", m.id)
	}
}

// checkRoom holds a conn to its limit, plus the room that one message may have asked for.
func (j *judge) checkRoom(c *sim.Conn, level wire.Level) {
	var all room.Load
	for _, held := range c.Held {
		if held.Level == level {
			all = all.Plus(room.One(held.Size))
		}
	}
	limit := c.Node.Window
	limit.Bytes += j.largest
	j.require(all.Within(limit), "%s holds %+v at level %v, and its limit is %+v", c.Node.Name, all, level, c.Node.Window)
}

func (j *judge) Refused(c *sim.Conn, refusal proto.Refusal) {
	m := j.messages[slices.IndexFunc(j.messages, func(m *message) bool { return m.header.TID == refusal.TID })]
	j.require(errors.Is(refusal.Err, proto.ErrTooDeep) && m.depth() == wire.Deepest || c.Node.Config.AsCeph && !m.header.Kind.SuitsCeph(),
		"message %d was refused: %v", m.id, refusal.Err)
	m.excused = true
	j.forbid(m, "it was refused")
	j.reach("refused", errors.Is(refusal.Err, proto.ErrTooDeep))
}

func (j *judge) Finished(c *sim.Conn, e *proto.Envelope) {
	m := j.settle(e)
	m.excused = m.excused || c.Node.Config.AsCeph && !m.header.Kind.SuitsCeph()
	j.require(m.delivered || m.excused || m.written && !c.Session.Lossless(), "message %d was let go, and never delivered", m.id)
	if !m.written {
		j.forbid(m, "it was let go with no number")
	}
}

func (j *judge) settle(e *proto.Envelope) *message {
	m := j.messages[e.Header.Version]
	j.require(!m.settled, "message %d left its queue twice", m.id)
	m.settled, m.written = true, e.Header.Seq != 0
	return m
}

func (j *judge) Event(c *sim.Conn, event proto.Event) {
	logf("%s", describe(c, event))
	for _, e := range event.Unacked {
		if m := j.settle(e); !m.written {
			j.forbid(m, "it was given up with no number")
		}
		j.reach("given up", true)
	}
	j.reach("resumed", event.Resumed)
	j.reach("reset", event.Kind == proto.RemoteReset)
	switch event.Kind {
	case proto.RemoteReset:
		j.resets[c]++
		j.require(!j.calm, "%s was reset for no reason", c.Node.Name)
	case proto.Ended:
		j.require(!j.calm, "%s's conn ended for no reason: %v", c.Node.Name, event.Err)
		j.checkEnd(c, event.Err)
	default:
	}
	// Damage is caught by a checksum, in a status or in the banner. Any other violation is one end's mistake.
	if err := event.Err; errors.Is(err, wire.ErrMalformed) {
		damage := errors.Is(err, wire.ErrChecksum) || errors.Is(err, proto.ErrTampered) || unsummed.MatchString(err.Error())
		j.require(damage && j.corrupts, "%s found a violation: %v", c.Node.Name, err)
	}
}

// unsummed matches the errors that follow from damage to what no checksum covers.
var unsummed = regexp.MustCompile(`banner|msgr2\.0|status|COMPRESSION|at the compression step`)

// checkEnd holds a conn that has ended to what it knows of its messages.
func (j *judge) checkEnd(c *sim.Conn, cause error) {
	s, goodbye := c.Session, errors.Is(cause, proto.ErrPeerClosed)
	j.reach("replayed", s.Sender.Replayed > 0)
	j.reach("held back", s.Receiver.HeldBack > 0)
	j.reach("drained", cause == nil)
	if !s.Lossless() && !c.Node.Config.AsCeph {
		j.inDoubt[c] = s.InDoubt()
	}
	for _, m := range j.messages {
		if m.era != j.eraOf(c) {
			continue
		}
		j.require(cause != nil || !s.Lossless() || m.delivered || m.excused || m.header.Kind.IsSignal(), "message %d was lost in a graceful close", m.id)
		if m.ticket != nil && goodbye && !m.withdrawn && !m.excused { // Its number may have been given again.
			acked := m.ticket.Seq() != 0 && m.ticket.Seq() <= s.Sender.Acked()
			j.require(acked == m.delivered || m.late, "the goodbye's ack is wrong about message %d", m.id)
			j.reach("beyond a goodbye", m.ticket.Seq() > s.Sender.Acked())
		}
	}
}

// checkNothingLost follows the end of every conn.
func (j *judge) checkNothingLost() {
	for _, m := range j.messages {
		j.require(m.ticket == nil || m.returned, "the memory of message %d was never returned", m.id)
		if doubt, lossy := j.inDoubt[m.era.conn]; lossy && m.header.Kind == wire.KindPlain && m.written && !m.delivered {
			j.require(doubt > 0, "message %d was lost, and its sender had no doubt of it", m.id)
			j.inDoubt[m.era.conn]--
		}
	}
}

func logf(format string, args ...any) {
	if *verbose {
		fmt.Printf(format+"\n", args...)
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
