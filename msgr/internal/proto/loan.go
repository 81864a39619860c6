package proto

import (
	"slices"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
)

// A Loan is the memory that a call sends from, and must give back as it ends.
//
// A socket that would keep such memory could not return it while its peer is silent, so it
// is only ever given copies. What is left is in the envelope and the link.
type Loan struct {
	// request is nil once the envelope has been finished.
	request *Envelope
	// Each piece of memory has a lender. Those past the length are kept for the next call.
	lenders []chunkpool.Lender
}

// SetWriteCopies tells a link that its socket keeps no reference to what it takes. Only then
// does borrowed memory reach the socket. Otherwise it is copied as it is encoded.
func (l *Link) SetWriteCopies() { l.enc.socketCopies = true }

// Borrow appends memory to an envelope's Tail.
func (l *Loan) Borrow(e *Envelope, memory []byte) {
	if len(memory) == 0 {
		return
	}
	n := len(l.lenders)
	l.lenders = slices.Grow(l.lenders, 1)[:n+1]
	e.Tail.Append(l.lenders[n].Lend(memory))
	l.request, e.Loan = e, l
}

// DropTail lets go of the payload of an envelope that will not be written again.
func (e *Envelope) DropTail() {
	e.Tail.Reset()
	if e.Loan != nil {
		e.Loan.request, e.Loan = nil, nil
	}
}

// Return leaves nothing that refers to the memory, in its envelope or in the link, which may be
// nil. What is still needed is copied to buffers from allocate. The Loan can then be used again.
func (l *Loan) Return(link *Link, allocate func(n int) chunkpool.Buf) {
	if e := l.request; e != nil && e.spent {
		e.DropTail()
	} else if e != nil {
		l.copyOutOf(&e.Tail, allocate)
		l.request, e.Loan = nil, nil
	}
	if link != nil {
		l.copyOutOf(&link.enc.out, allocate)
		l.copyOutOf(&link.enc.tail.rest, allocate)
	}
	l.lenders = l.lenders[:0]
}

func (l *Loan) has(piece chunkpool.Buf) bool {
	return slices.ContainsFunc(l.lenders, func(lender chunkpool.Lender) bool { return lender.Lent(piece) })
}

func (l *Loan) copyOutOf(list *chunkpool.List, allocate func(n int) chunkpool.Buf) {
	if !slices.ContainsFunc(list.Pieces(), l.has) {
		return
	}
	old := *list
	*list = chunkpool.List{}
	for old.Len() > 0 {
		piece := old.Pop()
		if l.has(piece) {
			own := allocate(piece.Len())
			copy(own.Bytes(), piece.Bytes())
			piece.Release()
			piece = own
		}
		list.Append(piece)
	}
}
