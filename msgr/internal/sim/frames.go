package sim

import (
	"encoding/binary"
	"slices"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// This file builds frames in crc mode, for tests that play a peer by hand.

// A Payload is a message's front, middle and data.
type Payload [wire.MaxSegments - 1][]byte

// Lens returns their lengths.
func (p Payload) Lens() wire.Lens {
	return wire.Lens{uint32(len(p[0])), uint32(len(p[1])), uint32(len(p[2]))}
}

// Size returns the sum of their lengths.
func (p Payload) Size() int { return len(p[0]) + len(p[1]) + len(p[2]) }

func appendSum(dst, b []byte) []byte {
	return binary.LittleEndian.AppendUint32(dst, uint32(wire.Sum(b)))
}

// FrameStart returns a frame up to the end of its first segment.
func FrameStart(tag wire.Tag, first []byte, lens wire.Lens) []byte {
	b := make([]byte, wire.PreambleSize)
	(&wire.Preamble{Tag: tag, Lens: [...]uint32{uint32(len(first)), lens[0], lens[1], lens[2]}}).Put(b)
	if len(first) == 0 {
		return b
	}
	return appendSum(append(b, first...), first)
}

// Control returns a control frame.
func Control(f wire.Control) []byte {
	return FrameStart(wire.TagOf(f), wire.AppendControl(nil, f), wire.Lens{})
}

// Notes returns a frame of notes.
func Notes(notes ...wire.Note) []byte {
	var b []byte
	for _, n := range notes {
		b = n.Append(b)
	}
	return FrameStart(wire.TagNotes, b, wire.Lens{})
}

// Begin returns the frame that starts a transfer.
func Begin(h wire.Header, lens wire.Lens) []byte {
	return FrameStart(wire.TagBegin, (&wire.Begin{Header: h, Lens: lens}).Append(nil), wire.Lens{})
}

// Bundle returns a bundle of one message.
func Bundle(h wire.Header, p Payload) []byte {
	var r [wire.RecordHeaderSize]byte
	wire.PutRecord(&r, &h, new(p.Lens()))
	return FrameStart(wire.TagBundle, slices.Concat(wire.StartBundle(nil, h.Seq, h.Ack), r[:], p[0], p[1], p[2]), wire.Lens{})
}

// Message returns a message in a frame of its own.
func Message(h wire.Header, p Payload) []byte {
	header := make([]byte, wire.HeaderSize)
	h.Put(header)
	b := FrameStart(wire.TagMessage, header, p.Lens())
	if p.Size() == 0 {
		return b
	}
	b = append(slices.Concat(b, p[0], p[1], p[2]), wire.StatusComplete)
	used := len(p)
	for len(p[used-1]) == 0 {
		used--
	}
	for _, segment := range p[:used] {
		b = appendSum(b, segment)
	}
	return append(b, make([]byte, (len(p)-used)*wire.ChecksumSize)...)
}

// Aborted marks a message's frame as one that its sender has withdrawn halfway, as Linux does.
func Aborted(message []byte) []byte {
	message[len(message)-wire.EpilogueSize] = 1
	return message
}
