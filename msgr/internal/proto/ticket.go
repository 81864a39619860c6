package proto

import (
	"slices"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// A Ticket is a sender's hold on a message that it waits for. By it the message can be withdrawn,
// and sent from the sender's own memory, which is given back as soon as that is asked for.
//
// A socket that would keep such memory could not return it while its peer is silent, so it
// is only ever given copies. What is left is in the envelope and the link.
type Ticket struct {
	// Done, unless it is nil, is called on the loop when nothing refers to the message or its memory any more.
	Done func()

	envelope *Envelope
	// seq is the message's number, or zero if no peer can have received it.
	seq wire.Seq
	// finished says that the envelope is in none of the session's queues.
	finished bool
	// Each piece of memory has a lender. Those past the length are kept for the next message.
	lenders []chunkpool.Lender
	// refs counts the envelope and the pieces that are still referred to.
	refs  int
	unref func()
}

// Attach makes the ticket, whose last message is done, that of an envelope.
func (t *Ticket) Attach(e *Envelope) {
	t.envelope, t.seq, t.finished, t.refs, t.lenders = e, 0, false, 1, t.lenders[:0]
	e.Ticket = t
}

// Lend appends memory to the envelope's Tail.
func (t *Ticket) Lend(memory []byte) {
	if len(memory) == 0 {
		return
	}
	if t.unref == nil {
		t.unref = t.release
	}
	n := len(t.lenders)
	t.lenders, t.refs = slices.Grow(t.lenders, 1)[:n+1], t.refs+1
	t.envelope.Tail.Append(t.lenders[n].Lend(memory, t.unref))
}

// Seq returns the message's number, or zero if no peer can have received it.
func (t *Ticket) Seq() wire.Seq { return t.seq }

func (t *Ticket) release() {
	if t.refs--; t.refs == 0 && t.Done != nil {
		t.Done()
	}
}

func (t *Ticket) detach() {
	t.envelope.Ticket, t.envelope = nil, nil
	t.release()
}

func (t *Ticket) lent(piece chunkpool.Buf) bool {
	return slices.ContainsFunc(t.lenders, func(lender chunkpool.Lender) bool { return lender.Lent(piece) })
}

// copyOutOf replaces the ticket's pieces of a list with copies.
func (t *Ticket) copyOutOf(list *chunkpool.List, work *Workspace) {
	if len(t.lenders) == 0 || !slices.ContainsFunc(list.Pieces(), t.lent) {
		return
	}
	old := *list
	*list = chunkpool.List{}
	for old.Len() > 0 {
		piece := old.Pop()
		if t.lent(piece) {
			own := work.allocate(piece.Len())
			copy(own.Bytes(), piece.Bytes())
			piece.Release()
			piece = own
		}
		list.Append(piece)
	}
}
