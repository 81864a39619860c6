package rdma

import (
	"encoding/binary"
	"fmt"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// Between two of our own, each send starts with a header. It is in the payload
// because iWARP has no immediate data. Numbers are little-endian.
//
//	0  kind
//	1  flags
//	2  control credits returned (2 bytes)
//	4  data credits granted (2 bytes)
//	6  runs that the sender has finished READing (2 bytes)
//	8  for kindBytes, bytes of the stream
//	   for kindRun, an address (8 bytes), a key (4) and a length (4)
const (
	headerSize    = 8
	runHeaderSize = headerSize + 16
)

type kind uint8

const (
	// These cost a data credit.
	kindBytes kind = iota + 1
	kindRun
	kindSpent // nothing but a recalled credit

	// These cost a control credit.
	kindNews // nothing but the header
	kindFIN
)

func (k kind) control() bool { return k >= kindNews }

// flagRecall asks for the data credits above the floor back.
const flagRecall = 1

type header struct {
	kind                    kind
	recall                  bool
	control, data, runsDone int
	run                     run
}

// A run is a stretch of the stream that stays in its sender's memory.
type run struct {
	verbs.Remote
	length int
}

var le = binary.LittleEndian

func (k kind) headerSize() int {
	if k == kindRun {
		return runHeaderSize
	}
	return headerSize
}

func (h *header) put(b []byte) {
	word := uint64(h.kind) | uint64(h.control)<<16 | uint64(h.data)<<32 | uint64(h.runsDone)<<48
	if h.recall {
		word |= flagRecall << 8
	}
	le.PutUint64(b, word)
	if h.kind == kindRun {
		le.PutUint64(b[8:], h.run.Addr)
		le.PutUint32(b[16:], uint32(h.run.Key))
		le.PutUint32(b[20:], uint32(h.run.length))
	}
}

// parse reads the header of a whole send, and checks the send's length.
func (h *header) parse(b []byte) error {
	if len(b) < headerSize {
		return fmt.Errorf("a send of %d bytes has no header", len(b))
	}
	h.kind, h.recall = kind(b[0]), b[1]&flagRecall != 0
	h.control, h.data, h.runsDone = int(le.Uint16(b[2:])), int(le.Uint16(b[4:])), int(le.Uint16(b[6:]))
	switch {
	case h.kind < kindBytes || h.kind > kindFIN || b[1]&^flagRecall != 0:
		return fmt.Errorf("a send has the unknown kind %d or flags %#x", b[0], b[1])
	case h.kind == kindBytes && len(b) > headerSize:
		return nil
	case h.kind == kindBytes || len(b) != h.kind.headerSize():
		return fmt.Errorf("a send of kind %d cannot have %d bytes", h.kind, len(b))
	case h.kind == kindRun:
		h.run = run{verbs.Remote{Addr: le.Uint64(b[8:]), Key: verbs.Key(le.Uint32(b[16:]))}, int(le.Uint32(b[20:]))}
		if h.run.length == 0 {
			return fmt.Errorf("a send offers an empty run at %#x", h.run.Addr)
		}
	}
	return nil
}
