// Package room counts the memory that a messenger's queues may take, and decides
// who gets it next. It never blocks: whoever must wait is called back.
//
//	Budget ── Account ── Window      a conn's queue, or a stream's
//	                       ↕ grants, asks and returns
//	                     Credit      what its sender, at the far end, may still send
package room

import "github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"

// A Load is an amount of messages, or a limit on one.
type Load struct{ Bytes, Messages int }

// One returns the load of one message.
func One(size int) Load { return Load{size, 1} }

// Plus returns l and more together.
func (l Load) Plus(more Load) Load { return Load{l.Bytes + more.Bytes, l.Messages + more.Messages} }

// Minus returns l without less.
func (l Load) Minus(less Load) Load { return Load{l.Bytes - less.Bytes, l.Messages - less.Messages} }

// Div returns one nth of l.
func (l Load) Div(n int) Load { return Load{l.Bytes / n, l.Messages / n} }

// Min returns the lesser bytes and the lesser messages.
func (l Load) Min(other Load) Load {
	return Load{min(l.Bytes, other.Bytes), min(l.Messages, other.Messages)}
}

// Max returns the greater bytes and the greater messages.
func (l Load) Max(other Load) Load {
	return Load{max(l.Bytes, other.Bytes), max(l.Messages, other.Messages)}
}

// Within reports whether l exceeds the limit in neither bytes nor messages.
func (l Load) Within(limit Load) bool { return l.Bytes <= limit.Bytes && l.Messages <= limit.Messages }

// IsZero reports whether l is nothing.
func (l Load) IsZero() bool { return l == Load{} }

// Admits reports whether a queue with this limit, which holds so much, has room for
// a message. One that is larger than the limit passes alone, or beside what little may never leave,
// such as a long poll.
func (l Load) Admits(held Load, size int) bool {
	const little = 16
	return held.Messages == 0 || held.Messages < l.Messages && (held.Bytes+size <= l.Bytes || held.Bytes <= l.Bytes/little)
}

// Overhead is what the record of one message takes, beyond its payload.
const Overhead = 384

// Weight returns the memory that l takes, with its records.
func (l Load) Weight() int { return l.Bytes + Overhead*l.Messages }

// Times returns n times l.
func (l Load) Times(n int) Load { return Load{l.Bytes * n, l.Messages * n} }

// Beyond returns what l has more than other.
func (l Load) Beyond(other Load) Load { return l.Minus(other).Max(Load{}) }

// FromWire returns a load that a peer has stated.
func FromWire(l wire.Load) Load { return Load{int(l.Bytes), int(l.Messages)} }

// Wire undoes FromWire.
func (l Load) Wire() wire.Load {
	return wire.Load{Bytes: uint64(l.Bytes), Messages: uint64(l.Messages)}
}
