package room

import "sync/atomic"

// A Meter keeps both counts of a load in one word, which sets these bounds on a limit.
// They leave space for many times the limit.
const (
	messageBits = 24

	MaxBytes    = 1 << 36
	MaxMessages = 1 << 21
)

// A Meter is a Load that any goroutine may change, with one atomic operation.
type Meter struct{ word atomic.Int64 }

func pack(l Load) int64 { return int64(l.Bytes)<<messageBits + int64(l.Messages) }

func unpack(word int64) Load { return Load{int(word >> messageBits), int(word & (1<<messageBits - 1))} }

// Load returns what the meter shows.
func (m *Meter) Load() Load { return unpack(m.word.Load()) }

// Add raises the meter.
func (m *Meter) Add(l Load) { m.word.Add(pack(l)) }

// Subtract lowers it.
func (m *Meter) Subtract(l Load) { m.word.Add(-pack(l)) }

// addWithin raises the meter, unless it would then exceed the limit.
func (m *Meter) addWithin(l, limit Load) bool {
	// If either count is over its limit, the top bit of its difference is set.
	const signs = -1<<63 | 1<<(messageBits-1)
	for {
		before := m.word.Load()
		after := before + pack(l)
		if (pack(limit)-after)&signs != 0 {
			return false
		}
		if m.word.CompareAndSwap(before, after) {
			return true
		}
	}
}
