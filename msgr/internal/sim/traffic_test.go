package sim_test

import (
	"slices"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/sim"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// This file is what the applications of a seeded run send, and take back.

func (r *run) send(c *sim.Conn) {
	if r.closing[c] || c.Session.State() == proto.Closed {
		return
	}
	batch := []*proto.Envelope{r.anyMessage(c)}
	for r.oneIn(2) {
		batch = append(batch, r.anyMessage(c))
	}
	c.Queue(batch...)
}

func (r *run) anyMessage(c *sim.Conn) *proto.Envelope {
	priority, _ := pick(r, []uint16{64, 127, 127, 127, wire.Urgent})
	size, _ := pick(r, []int{0, 10, 10, 200, 200, 900, 5000})
	if r.bulky && r.oneIn(5) {
		size = largest
	}
	h := wire.Header{Priority: priority, TID: uint64(len(r.messages))}
	var s *stream
	switch r.rand.IntN(8) {
	case 0, 1:
		h.Kind, _ = pick(r, []wire.Kind{wire.KindRequest, wire.KindRequest, wire.KindOpen})
		h.Level = wire.Level(r.rand.IntN(int(wire.Depths)))
	case 2:
		h.Kind, h.TID = wire.KindReply, wire.FirstCallTID+1+h.TID
	case 3, 4:
		s = r.pickStream(c, priority)
		h.Kind, _ = pick(r, []wire.Kind{wire.KindHandlerData, wire.KindHandlerData, wire.KindHandlerData, wire.KindHandlerSignal, wire.KindReply})
		h.TID, h.Priority, s.answered = s.tid, s.priority, h.Kind.IsAnswer()
		if h.Kind.IsSignal() {
			h.Type, size = uint16(wire.SignalCancel)+uint16(r.rand.IntN(int(wire.SignalEnd))), 0
		}
	default:
	}
	h.Level = wire.LevelOf(h.Level.Depth(), uint8(h.Priority))
	return r.newMessage(c, h, s, size)
}

func (r *run) pickStream(c *sim.Conn, priority uint16) *stream {
	for _, s := range r.streams {
		if s.era == r.eraOf(c) && !s.answered && !r.oneIn(4) {
			return s
		}
	}
	s := &stream{era: r.eraOf(c), tid: wire.FirstCallTID + 1 + uint64(len(r.messages)), priority: priority}
	r.streams = append(r.streams, s)
	return s
}

func (r *run) newMessage(c *sim.Conn, h wire.Header, s *stream, size int) *proto.Envelope {
	m := &message{era: r.eraOf(c), header: h, stream: s, lens: [...]int{r.rand.IntN(3) * 20, r.rand.IntN(2) * 7, r.rand.IntN(size + 1)}}
	if size == largest && r.oneIn(8) {
		m.lens[0], m.lens[2] = m.lens[2]/2, m.lens[2]/3
	}
	r.record(m)
	data := m.segment(2)
	if !h.Kind.IsSignal() && r.oneIn(3) {
		data = slices.Clone(data)
		m.ticket = &proto.Ticket{Done: func() {
			r.require(!m.returned, "the memory of message %d was returned twice", m.id)
			m.returned = true
			clear(data)
		}}
	}
	e := r.Envelope(m.header, m.segment(0), m.segment(1), data, m.ticket)
	if h.Kind.IsAnswer() && !c.Node.Config.AsCeph && r.oneIn(2) {
		m.deadline = r.Now + 1 + time.Duration(r.rand.IntN(50))*time.Millisecond
		e.Deadline = m.deadline
	}
	if s != nil {
		e.Stream, m.excused = &s.flow, s.dropped
	}
	return e
}

// takeBack has one end or the other lose interest in a message that is on its way.
func (r *run) takeBack() {
	m, ok := pick(r, slices.DeleteFunc(slices.Clone(r.messages), func(m *message) bool {
		return m.delivered && m.settled || m.forbidden != "" || m.ticket == nil && !m.header.Kind.InCall() || r.bulky && m.size() < 5000 && !r.oneIn(8)
	}))
	if !ok {
		return
	}
	switch c := m.era.conn; {
	case m.header.Kind.InCall() && r.oneIn(2):
		logf("the reader of %d gives up", m.id)
		for _, reader := range c.Peer.Conns {
			reader.GiveUp(wire.TransferOf(&m.header))
		}
	case m.deadline != 0 && r.oneIn(2):
		r.dropEnded(c)
	case m.ticket != nil:
		r.withdraw(m)
	default:
		r.dropCall(m)
	}
	m.era.conn.Settle()
}

func (r *run) withdraw(m *message) {
	s, wanted := m.era.conn.Session, r.oneIn(2)
	logf("withdraws %d, which is wanted: %v", m.id, wanted)
	r.reach("withdrawn once written", m.ticket.Seq() != 0 && !m.returned)
	r.reach("withdrawn in fragments", m.ticket.Seq() == 0 && !m.returned &&
		slices.ContainsFunc(m.era.conn.Peer.Conns, func(c *sim.Conn) bool { return c.Session.Receiver.Arriving().Bytes == m.size() }) && m.size() > 0)
	m.withdrawn, m.excused = m.withdrawn || !m.returned, m.excused || !m.returned && !wanted
	s.Withdraw(r.Now, m.ticket, wanted)
	r.require(m.returned, "the memory of message %d is still referred to", m.id)
	if m.ticket.Seq() == 0 {
		m.excused = true
		r.forbid(m, "its ticket says that no peer can have it")
	}
}

// dropCall is a handler's end hearing that its caller has given up.
func (r *run) dropCall(m *message) {
	logf("drops the call of %d", m.id)
	sender := &m.era.conn.Session.Sender
	if m.stream != nil {
		m.stream.dropped = true
		sender.DropStream(r.Now, &m.stream.flow)
	} else {
		sender.DropAnswer(r.Now, m.header.TID)
	}
	r.excuseCall(m)
}

// dropEnded is a conn's tick.
func (r *run) dropEnded(c *sim.Conn) {
	logf("%s drops what has ended", c.Node.Name)
	for _, m := range r.messages {
		if m.era.conn == c && m.deadline != 0 && m.deadline <= r.Now {
			r.excuseCall(m)
			r.reach("expired", !m.settled)
		}
	}
	c.Session.Sender.DropEnded(r.Now)
}

func (r *run) excuseCall(m *message) {
	for _, other := range r.messages {
		other.excused = other.excused || other.header.TID == m.header.TID
	}
}
