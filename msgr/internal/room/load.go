// Package room counts the memory that a messenger's queues may take, and decides
// who gets it next. It never blocks: whoever must wait is called back.
package room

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
// a message. One that is larger than the limit passes alone.
func (l Load) Admits(held Load, size int) bool {
	return held.Messages == 0 || held.Messages < l.Messages && held.Bytes+size <= l.Bytes
}
