package proto

import "github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"

// This file is the decoder's short way, for the usual frame: a small message or a
// bundle in crc mode, that lies whole at the start of the input and has the same
// preamble as the last. It leaves anything else, faults included, to next.

// between reports whether the next byte starts a frame.
func (d *decoder) between() bool { return d.stage == stagePreamble && len(d.input.partial) == 0 }

// takeWhole decodes the usual frame at the start of b, and returns its size, or else zero.
func (d *decoder) takeWhole(b []byte) int {
	if d.wholeSize == 0 || len(b) < d.wholeSize || !d.between() || !wire.SamePreamble(b, &d.preambleBytes) {
		return 0
	}
	frame := b[:d.wholeSize]
	if d.preamble.Tag == wire.TagBundle && d.wholeBundle(frame) || d.preamble.Tag == wire.TagMessage && d.wholeMessage(frame) {
		return len(frame)
	}
	return 0
}

func (d *decoder) wholeBundle(frame []byte) (ok bool) {
	sumAt := len(frame) - wire.ChecksumSize
	d.bundleBytes = append(d.bundleBytes[:0], frame[wire.PreambleSize:sumAt]...)
	d.control = d.bundleBytes
	return wire.Sum(d.bundleBytes).Matches(frame[sumAt:])
}

func (d *decoder) wholeMessage(frame []byte) (ok bool) {
	epilogueAt := len(frame) - wire.EpilogueSize
	start, epilogue := (*[payloadAt]byte)(frame), (*[wire.EpilogueSize]byte)(frame[epilogueAt:])
	if epilogue[0] != wire.StatusComplete || !wire.Sum(start[headerAt:headerSumAt]).Matches(start[headerSumAt:]) {
		return false
	}
	m := &d.message
	m.Header.Get((*[wire.HeaderSize]byte)(start[headerAt:]))
	m.Segments[0], m.Segments[1], m.Segments[2] = cut(frame[payloadAt:epilogueAt], d.preamble.Lens[1], d.preamble.Lens[2])
	return d.noChecksum ||
		(len(m.Segments[0]) == 0 || wire.Sum(m.Segments[0]).Matches(epilogue[frontSumAt:])) &&
			(len(m.Segments[1]) == 0 || wire.Sum(m.Segments[1]).Matches(epilogue[middleSumAt:])) &&
			(len(m.Segments[2]) == 0 || wire.Sum(m.Segments[2]).Matches(epilogue[dataSumAt:]))
}
