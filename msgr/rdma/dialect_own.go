package rdma

import (
	"errors"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
)

// In ownDialect each send has a header (header.go) and costs a credit (flow.go).
//
// The dialler greets, with a header alone, and the other end answers. That shows
// that data passes both ways, and is the order that iWARP needs.
//
// On iWARP a send may complete while its bytes are still in our own TCP buffers,
// where closing would lose them. What proves that the peer has the FIN, and so all
// before it, is the return of its control credit. A peer returns those once it owes
// two, so there one more header follows the FIN.
type ownDialect struct {
	socket  *socket
	dialler bool

	heard    bool // a send has come from the peer
	owesNews bool // a header is due even if it tells nothing
	// unconfirmed is how many of the control sends up to and with the FIN have yet
	// to have their credits returned.
	unconfirmed int
}

func (*ownDialect) needs(d *device) needs {
	return needs{
		flow: newFlow(), headerSize: headerSize, chunkSize: d.chunkSize, receiveSize: d.receiveSize,
		receiveDepth: d.maxCredits + controlCredits, mayShareReceives: true,
	}
}

func (o *ownDialect) start(peer terms) terms {
	o.owesNews = o.owesNews || o.dialler
	peer.Reads = min(peer.Reads, o.socket.terms().Reads)
	return peer
}

func (o *ownDialect) greetAgain() {
	o.owesNews = o.owesNews || !o.heard
	o.socket.scheduleUpkeep()
}

func (o *ownDialect) greeted() bool   { return o.heard }
func (o *ownDialect) confirmed() bool { return o.unconfirmed == 0 }

func (o *ownDialect) stamp(k kind, r run, space []byte) {
	h := header{kind: k, run: r}
	o.socket.flow.stamp(&h)
	h.put(space)
}

func (o *ownDialect) received(whole chunkpool.Buf, length int) {
	s := o.socket
	var h header
	if err := o.accept(&h, whole.Bytes()[:length]); err != nil {
		whole.Release()
		s.receiver.refuse(err)
		return
	}
	switch h.kind {
	case kindBytes:
		s.inbox.arrived(s.receiver.queue.bytes(whole, headerSize, length), run{})
		if s.life.closed {
			s.scheduleUpkeep()
		}
		return
	case kindSpent:
		whole.Release()
		s.receiver.vacate()
		return
	case kindRun:
		s.inbox.arrived(chunkpool.Buf{}, h.run)
	case kindFIN:
		s.receiver.gotFIN = true
		s.inbox.arrived(chunkpool.Buf{}, run{})
	case kindNews:
	}
	s.receiver.queue.keep(whole)
	s.scheduleUpkeep()
}

// accept checks a send's header, and acts on what it tells.
func (o *ownDialect) accept(h *header, send []byte) error {
	s := o.socket
	if err := h.parse(send); err != nil {
		return err
	}
	switch {
	case s.receiver.gotFIN && h.kind != kindNews && h.kind != kindSpent:
		return errors.New("it sent more after its FIN")
	case h.kind == kindRun && s.fetcher.depth == 0:
		return errors.New("it offered a run, and READ was not agreed")
	case h.runsDone > s.exposer.offered.Len():
		return errors.New("it has read more runs than we offered")
	}
	if err := s.flow.accept(h); err != nil {
		return err
	}
	for range h.runsDone {
		s.exposer.withdrawOldest()
	}
	s.marks.gotRoom = s.marks.gotRoom || h.data > 0 || h.runsDone > 0
	if h.control > 0 || h.recall || !o.heard {
		o.unconfirmed = max(o.unconfirmed-h.control, 0)
		s.scheduleUpkeep()
	}
	if !o.heard {
		o.heard, o.owesNews = true, !o.dialler
		s.life.tellSetup()
	}
	return nil
}

func (o *ownDialect) sendControl() {
	s := o.socket
	f := &s.flow
	for ; f.surplus > 0 && f.data.held > floorCredits; f.surplus-- {
		sent := s.sends.sendHeader(kindSpent)
		if !sent {
			break
		}
	}
	switch {
	case !f.maySpeak():
	case s.writer.owesFIN:
		s.writer.sendFIN()
		if s.writer.sentFIN {
			o.unconfirmed = controlCredits - f.control.held
			o.owesNews = s.queue.device.limits.EarlySendCompletion
		}
	case o.owesNews || f.hasNews() || f.mustSpeak():
		sent := s.sends.sendHeader(kindNews)
		o.owesNews = o.owesNews && !sent
	}
}
