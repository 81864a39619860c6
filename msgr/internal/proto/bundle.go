package proto

import (
	"slices"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// This file is about bundles: envelopes that hold many small messages, packed as
// they will be on the wire. A bundle is queued, numbered, written and recycled as
// one, so little is done for each of its messages.

// bundleTarget is the size at which a bundle takes no more messages.
const bundleTarget = 8 << 10

// FullBundle is the most that a bundle can hold.
var FullBundle = room.Load{Bytes: bundleTarget + wire.MaxBundled, Messages: bundleTarget/wire.RecordHeaderSize + 1}

// StartBundle makes e an empty bundle. Its messages must all have the priority and the kind.
func (e *Envelope) StartBundle(priority uint8, kind wire.Kind) {
	e.Header.Seq, e.Header.Priority, e.Header.Kind = 0, uint16(priority), kind
	e.Head = slices.Grow(e.Head[:0], wire.BundleHeaderSize)[:wire.BundleHeaderSize]
	e.Deadlines, e.bundled, e.overhead = e.Deadlines[:0], 0, wire.BundleHeaderSize
}

// Takes reports whether e is a bundle that such a message may join.
func (e *Envelope) Takes(priority uint8, kind wire.Kind) bool {
	return e.overhead > 0 && len(e.Head) < bundleTarget && e.Header.Priority == uint16(priority) && e.Header.Kind == kind
}

// Add adds a record to a bundle. The caller fills it in, and then appends its payload,
// of up to [wire.MaxBundled] bytes, to Head.
func (e *Envelope) Add() *wire.Record {
	e.Head = append(e.Head, make([]byte, wire.RecordHeaderSize)...)
	e.bundled++
	e.overhead += wire.RecordHeaderSize
	return (*wire.Record)(e.Head[len(e.Head)-wire.RecordHeaderSize:])
}

func (e *Envelope) records() wire.Records { return e.Head[wire.BundleHeaderSize:] }

// firstSize returns the size of the payload of e's first message.
func (e *Envelope) firstSize() int {
	if e.bundled > 0 {
		return e.records().First().Size()
	}
	return e.Size()
}

// cutFirst takes from a bundle the first messages, which fit the room, as a new bundle.
func (e *Envelope) cutFirst(left room.Load) *Envelope {
	rest, taken := e.records(), 0
	for ; room.One(rest.First().Size()).Within(left); rest = rest.Rest() {
		left = left.Minus(room.One(rest.First().Size()))
		taken++
	}
	first := NewEnvelope()
	first.StartBundle(uint8(e.Header.Priority), e.Header.Kind)
	first.Head = append(first.Head, e.records()[:len(e.records())-len(rest)]...)
	first.Level, first.Account = e.Level, e.Account
	first.setCount(taken)
	if timed := min(taken, len(e.Deadlines)); timed > 0 {
		first.Deadlines = slices.Clone(e.Deadlines[:timed])
		e.Deadlines = slices.Delete(e.Deadlines, 0, timed)
	}
	e.Head = append(e.Head[:wire.BundleHeaderSize], rest...)
	e.setCount(e.bundled - taken)
	return first
}

// cutOut takes the message with the TID from a bundle that has others too, or returns nil.
func (e *Envelope) cutOut(tid uint64) *Envelope {
	for i, rest := 0, e.records(); len(rest) > 0; i, rest = i+1, rest.Rest() {
		if rest.First().TID() != tid {
			continue
		}
		one := NewEnvelope()
		one.Account, one.Lens[0] = e.Account, uint32(rest.First().Size())
		e.Head = append(e.Head[:len(e.Head)-len(rest)], rest.Rest()...)
		e.setCount(e.bundled - 1)
		if i < len(e.Deadlines) {
			e.Deadlines = slices.Delete(e.Deadlines, i, i+1)
		}
		return one
	}
	return nil
}

// firstTID returns the TID of e's first message.
func (e *Envelope) firstTID() uint64 {
	if e.bundled > 0 {
		return e.records().First().TID()
	}
	return e.Header.TID
}

func (e *Envelope) setCount(n int) {
	e.bundled, e.overhead = n, wire.BundleHeaderSize+n*wire.RecordHeaderSize
}

// Messages returns an envelope for each message of a bundle, or else just e. They
// share e's memory.
func (e *Envelope) Messages() []*Envelope {
	if e.bundled == 0 {
		return []*Envelope{e}
	}
	var all []*Envelope
	for records := e.records(); len(records) > 0; records = records.Rest() {
		one := NewEnvelope()
		front, middle, data := records.First().Lens()
		records.First().Get(&one.Header)
		one.Level = e.Level
		one.Lens = [...]uint32{uint32(front), uint32(middle), uint32(data)}
		one.Head, one.Account = slices.Clip(records[wire.RecordHeaderSize:][:front+middle+data]), e.Account
		if i := len(all); i < len(e.Deadlines) {
			one.SetDeadline(e.Deadlines[i])
		}
		all = append(all, one)
		if e.Header.Seq != 0 {
			one.Header.Seq = e.Header.Seq - wire.Seq(e.bundled-len(all))
		}
	}
	return all
}

// writeBundle writes a bundle for the first time.
func (s *Session) writeBundle(now Time, l *Link, e *Envelope) {
	if !l.peer.Has(wire.ExtBundles) || !l.peer.Has(wire.ExtCalls) {
		s.writeSingly(l, e) // It was packed for another process at the address.
		return
	}
	wire.PutBundleHeader(e.Head, e.Header.Seq-wire.Seq(e.bundled)+1, s.acknowledging(), e.Header.Level)
	if len(e.Deadlines) == 0 || !l.peer.Has(wire.ExtLevels) {
		l.enc.bundle(e.Head)
		return
	}
	segment := e.Head
	for i := range e.bundled {
		segment = e.timeout(now, i).Append(segment)
	}
	segment = wire.EndTimeouts(segment, e.bundled)
	l.enc.bundle(segment)
	e.Head = segment[:len(e.Head)] // It may have grown.
}

// writeSingly writes each message of an envelope that the peer has yet to acknowledge
// in a frame of its own, and returns how many. A replay goes this way, so that a
// link that keeps failing early still gets some through.
func (s *Session) writeSingly(l *Link, e *Envelope) (written uint64) {
	for _, one := range e.Messages() {
		if one.Header.Seq > s.acked {
			one.Header.Level = e.Header.Level
			s.writeMessage(l, one)
			written++
		}
	}
	return written
}
