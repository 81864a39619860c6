package clustersim

import (
	"encoding/binary"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// A progress is how far a message has crossed one end of a socket.
type progress uint8

const (
	inFrame progress = iota
	afterFragment
	whole
)

// A tap follows one direction of a socket in crc mode, with no compression. So the judge
// knows where a call was when its caller gave up, with no help from the messenger. A nil tap
// does nothing.
type tap struct {
	saw func(*wire.Header, progress)

	pastBanner, lost bool
	// start gathers the banner, or a frame up to the end of its first segment.
	start []byte
	// skip is what is left of the payload of current's frame.
	skip      int
	current   *transfer
	transfers map[wire.TransferID]*transfer
}

// A transfer is a message, and how much of it is for later frames.
type transfer struct {
	header wire.Header
	left   int
}

func (t *tap) feed(b []byte) {
	for t != nil && !t.lost && len(b) > 0 {
		if t.skip > 0 {
			n := min(t.skip, len(b))
			b, t.skip = b[n:], t.skip-n
			t.report()
			continue
		}
		n := min(t.startSize()-len(t.start), len(b))
		t.start, b = append(t.start, b[:n]...), b[n:]
		if len(t.start) == t.startSize() {
			t.begin()
			t.pastBanner, t.start = true, t.start[:0]
		}
	}
}

// startSize returns the size of the start, as far as its bytes so far tell.
func (t *tap) startSize() int {
	const bannerHeader = 10 // It ends with the size of the rest.
	var p wire.Preamble
	switch {
	case !t.pastBanner && len(t.start) < bannerHeader:
		return bannerHeader
	case !t.pastBanner:
		return bannerHeader + int(binary.LittleEndian.Uint16(t.start[bannerHeader-2:]))
	case len(t.start) < wire.PreambleSize || p.Parse(t.start) != nil || p.Lens[0] == 0:
		return wire.PreambleSize
	}
	return wire.PreambleSize + int(p.Lens[0]) + wire.ChecksumSize
}

func (t *tap) begin() {
	if !t.pastBanner {
		t.transfers = map[wire.TransferID]*transfer{}
		return
	}
	var p wire.Preamble
	t.lost = p.Parse(t.start) != nil // A bit has been flipped.
	if t.lost || p.Lens[0] == 0 {
		return
	}
	first := t.start[wire.PreambleSize:][:p.Lens[0]]
	var (
		begin  wire.Begin
		bundle wire.Bundle
		h      wire.Header
	)
	switch {
	case p.Tag == wire.TagBegin && begin.Parse(first) == nil:
		t.transfers[wire.TransferOf(&begin.Header)] = &transfer{begin.Header, begin.Lens.Size()}
	case p.Tag == wire.TagBundle && bundle.Parse(first, wire.MaxBundled) == nil:
		for bundle.Left() > 0 {
			bundle.Next(&h)
			t.saw(&h, whole)
		}
	case p.Tag == wire.TagMessage && h.Parse(first) == nil:
		t.beginMessage(h, int(p.Lens[1]+p.Lens[2]+p.Lens[3]))
	}
}

func (t *tap) beginMessage(h wire.Header, size int) {
	t.current = &transfer{header: h}
	if begun := t.transfers[wire.FragmentOf(&h)]; h.Kind == wire.KindFragment && begun != nil {
		t.current = begun
		begun.left -= size
	}
	if size > 0 {
		t.skip = size + wire.EpilogueSize
	}
	t.report()
}

func (t *tap) report() {
	switch {
	case t.skip > 0:
		t.saw(&t.current.header, inFrame)
	case t.current.left > 0:
		t.saw(&t.current.header, afterFragment)
	default:
		t.saw(&t.current.header, whole)
	}
}
