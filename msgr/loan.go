package msgr

import (
	"slices"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
)

// This file lets a call send from its caller's memory, which it gives back as it ends.

// borrowFrom is the size from which a request's slices are borrowed, and not copied.
const borrowFrom = 16 * kib

// offer notes a request's memory, if that is worth borrowing or must be given back. It is
// apart from borrow so that only Call's slices escape to the heap, and not those of Send or Reply.
func (k *call) offer(m *Message) {
	k.borrowed = len(m.Front)+len(m.Middle)+len(m.Data) >= borrowFrom || slices.ContainsFunc(m.Bufs, chunkpool.Buf.IsLent)
	if k.borrowed {
		k.slices = [...][]byte{m.Front, m.Middle, m.Data}
	}
}

// borrow gives an envelope the request's payload.
func (k *call) borrow(e *proto.Envelope, m *Message) {
	segments := k.slices
	k.slices = [3][]byte{}
	metadata := m.Front[:len(m.Front)-len(segments[0])]
	e.Head = append(e.Head, metadata...)
	for _, segment := range segments {
		if e.Tail.Len() == 0 && len(segment) <= inlineSize {
			e.Head = append(e.Head, segment...)
		} else {
			k.loan.Borrow(e, segment)
		}
	}
	for _, buf := range m.Bufs {
		if buf.IsLent() {
			k.loan.Borrow(e, buf.Bytes())
		} else {
			e.Tail.AppendShared(buf)
		}
	}
}

func (d *driver) returnLoan(k *call) {
	var link *proto.Link
	if d.socket != nil { // Its link may have failed, and still be about to write its last words.
		link = d.socket.link
	}
	k.loan.Return(link, d.worker.allocate)
}
