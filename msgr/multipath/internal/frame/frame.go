// Package frame encodes and parses what travels on a path: one greeting each
// way, and then frames. Integers are little-endian. docs/multipath.md has the
// layouts as tables.
package frame

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// ErrMalformed means that the peer's bytes break the protocol.
var ErrMalformed = errors.New("malformed multipath frame")

const (
	// HeaderSize is the size of every frame, less its payload.
	HeaderSize = 32
	// MaxPayload is the most that one frame may carry.
	MaxPayload = 1 << 20
	// MaxPaths is how many paths a socket has room for.
	MaxPaths = 16
)

// A Kind says what a frame is for, and so what its Value means.
type Kind uint8

// The kinds of frame. Only Data has a payload.
const (
	Data     Kind = iota + 1 // Value is the payload's offset in the stream.
	Ack                      // It carries only what every frame does.
	Ping                     // It asks for a Pong. A path has one outstanding.
	Pong                     // Value is the nanoseconds for which the Ping was held.
	Announce                 // Value is the dialler's Settings.
	Resend                   // Data that came by this path was dropped for want of memory.
	End                      // Value is the length of the whole stream.
	Close                    // The sender has gone, and reads nothing more.
)

// Flags qualify a frame of any kind.
type Flags uint8

const (
	// AckNow asks for a frame in return as soon as this one has all arrived.
	AckNow Flags = 1 << iota
	// EndSeen says that the peer's stream has arrived, up to its End.
	EndSeen

	knownFlags = AckNow | EndSeen
)

// A Header begins a frame.
type Header struct {
	Kind   Kind
	Flags  Flags
	Length uint32 // of the payload
	Value  uint64

	Ack     uint64 // the peer's stream has arrived up to this offset
	Window  uint32 // the peer may send this far past Ack
	PathAck uint32 // payload bytes read from this path, modulo 2³²
}

// Put writes h to b.
func (h *Header) Put(b *[HeaderSize]byte) {
	first := uint64(h.Kind) | uint64(h.Flags)<<8 | uint64(h.Length)<<32
	last := uint64(h.Window) | uint64(h.PathAck)<<32
	binary.LittleEndian.PutUint64(b[0:], first|uint64(check(first, h.Value, h.Ack, last))<<16)
	binary.LittleEndian.PutUint64(b[8:], h.Value)
	binary.LittleEndian.PutUint64(b[16:], h.Ack)
	binary.LittleEndian.PutUint64(b[24:], last)
}

// Parse fills h from b.
func (h *Header) Parse(b *[HeaderSize]byte) error {
	first, last := binary.LittleEndian.Uint64(b[0:]), binary.LittleEndian.Uint64(b[24:])
	h.Kind, h.Flags, h.Length = Kind(first), Flags(first>>8), uint32(first>>32)
	h.Value, h.Ack = binary.LittleEndian.Uint64(b[8:]), binary.LittleEndian.Uint64(b[16:])
	h.Window, h.PathAck = uint32(last), uint32(last>>32)
	switch {
	case uint16(first>>16) != check(first&^0xffff0000, h.Value, h.Ack, last):
		return fmt.Errorf("%w: its header fails the check", ErrMalformed)
	case h.Kind < Data || h.Kind > Close:
		return fmt.Errorf("%w: unknown kind %d", ErrMalformed, h.Kind)
	case h.Flags&^knownFlags != 0:
		return fmt.Errorf("%w: unknown flags %#x", ErrMalformed, h.Flags)
	case (h.Kind == Data) != (h.Length > 0) || h.Length > MaxPayload:
		return fmt.Errorf("%w: kind %d with a payload of %d bytes", ErrMalformed, h.Kind, h.Length)
	}
	return nil
}

// check guards a header, since a damaged ack would lose data that no checksum
// above could ask for again. Four multiplications cost less than a call to CRC.
func check(a, b, c, d uint64) uint16 {
	return uint16((a*0x9e3779b97f4a7c15 + b*0xbf58476d1ce4e5b9 + c*0x94d049bb133111eb + d*0xd6e8feb86659fd93) >> 48)
}

// A Slot numbers a path within its socket. It is less than MaxPaths.
type Slot uint8

// Slots is a set of slots.
type Slots uint16

// Set returns the set that holds only s.
func (s Slot) Set() Slots { return 1 << s }

// A Policy is a way to choose a path.
type Policy uint8

// The policies.
const (
	RoundRobin Policy = iota
	MinInflight
	MinLatency
)

// Settings are what the dialler decides for both ends.
type Settings struct {
	Serial uint32 // rises with each change, which orders those on different paths
	Slots  Slots  // the paths that it has, connected or not
	Policy Policy
}

// Value returns s as the Value of an Announce.
func (s Settings) Value() uint64 {
	return uint64(s.Policy) | uint64(s.Slots)<<16 | uint64(s.Serial)<<32
}

// ParseSettings is the inverse of [Settings.Value].
func ParseSettings(value uint64) (Settings, error) {
	if policy := uint16(value); policy > uint16(MinLatency) {
		return Settings{}, fmt.Errorf("%w: unknown policy %d", ErrMalformed, policy)
	}
	return Settings{Policy: Policy(value), Slots: Slots(value >> 16), Serial: uint32(value >> 32)}, nil
}
