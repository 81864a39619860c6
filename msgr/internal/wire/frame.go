package wire

import (
	"errors"
	"fmt"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/crc32c"
)

// Tag says what a frame is.
type Tag uint8

// Ceph's frames.
const (
	TagHello Tag = iota + 1
	TagAuthRequest
	TagAuthBadMethod
	TagAuthReplyMore
	TagAuthRequestMore
	TagAuthDone
	TagAuthSignature
	TagClientIdent
	TagServerIdent
	TagMissingFeatures
	TagReconnect
	TagReset
	TagRetry
	TagRetryGlobal
	TagReconnectOK
	TagWait
	TagMessage
	TagKeepalive
	TagKeepaliveAck
	TagAck
	TagCompressionRequest
	TagCompressionDone
)

// Our frames, which are never sent to Ceph.
const (
	TagNotes Tag = iota + 0xc0
	TagGoodbye
	TagBundle
	TagGoingAway
	TagBegin
)

var tagNames = [256]string{
	TagHello: "HELLO", TagAuthRequest: "AUTH_REQUEST", TagAuthBadMethod: "AUTH_BAD_METHOD",
	TagAuthReplyMore: "AUTH_REPLY_MORE", TagAuthRequestMore: "AUTH_REQUEST_MORE", TagAuthDone: "AUTH_DONE",
	TagAuthSignature: "AUTH_SIGNATURE", TagClientIdent: "CLIENT_IDENT", TagServerIdent: "SERVER_IDENT",
	TagMissingFeatures: "IDENT_MISSING_FEATURES", TagReconnect: "RECONNECT", TagReset: "RESET",
	TagRetry: "RETRY", TagRetryGlobal: "RETRY_GLOBAL", TagReconnectOK: "RECONNECT_OK", TagWait: "WAIT",
	TagMessage: "MESSAGE", TagKeepalive: "KEEPALIVE2", TagKeepaliveAck: "KEEPALIVE2_ACK", TagAck: "ACK",
	TagCompressionRequest: "COMPRESSION_REQUEST", TagCompressionDone: "COMPRESSION_DONE",
	TagNotes: "NOTES", TagGoodbye: "GOODBYE", TagBundle: "BUNDLE", TagGoingAway: "GOING_AWAY",
	TagBegin: "BEGIN",
}

func (t Tag) String() string {
	if tagNames[t] == "" {
		return fmt.Sprintf("tag %d", uint8(t))
	}
	return tagNames[t]
}

// The sizes of a frame's fixed parts.
const (
	MaxSegments  = 4
	PreambleSize = 32
	ChecksumSize = 4
	// EpilogueSize is for crc mode: a status and three checksums.
	EpilogueSize = 1 + 3*ChecksumSize

	// InlineSize is how much of the first segment secure mode seals together
	// with the preamble.
	InlineSize = 48
	// BlockSize is the unit of padding in secure mode, and its epilogue's size.
	BlockSize = 16
	// SealSize is the size of the tag after each sealed block.
	SealSize = 16
)

// The low four bits of an epilogue's first byte.
const (
	StatusComplete = 0xe
	statusAborted  = 0x1
)

const flagCompressed = 1

// ErrChecksum means that bytes were damaged on their way.
var ErrChecksum = errors.New("wrong checksum")

// A Checksum is a running CRC-32C of a segment, as Ceph sends it: with no final
// inversion.
type Checksum uint32

// EmptyChecksum is the checksum of no bytes.
const EmptyChecksum Checksum = 0xffffffff

// Add returns the checksum with p added.
func (c Checksum) Add(p []byte) Checksum { return Checksum(crc32c.Update(uint32(c), p)) }

// Put encodes the checksum at the start of b.
func (c Checksum) Put(b []byte) { le.PutUint32(b, uint32(c)) }

// Matches reports whether b starts with the checksum.
func (c Checksum) Matches(b []byte) bool { return le.Uint32(b) == uint32(c) }

// Sum returns the checksum of a whole segment.
func Sum(p []byte) Checksum { return EmptyChecksum.Add(p) }

// preambleSum differs from a segment's in that it starts from zero.
func preambleSum(b []byte) Checksum { return Checksum(0).Add(b[:PreambleSize-ChecksumSize]) }

// Preamble starts every frame.
type Preamble struct {
	Lens       [MaxSegments]uint32
	Tag        Tag
	Compressed bool
}

// Segments returns the number of segments on the wire, which leaves out empty
// ones at the end.
func (p *Preamble) Segments() int {
	n := MaxSegments
	for n > 1 && p.Lens[n-1] == 0 {
		n--
	}
	return n
}

// Put encodes the preamble at the start of b.
func (p *Preamble) Put(b []byte) {
	alignments := [MaxSegments]uint16{8, 8, 8, 4096}
	clear(b[:PreambleSize])
	n := p.Segments()
	b[0], b[1] = byte(p.Tag), byte(n)
	for i := range n {
		le.PutUint32(b[2+6*i:], p.Lens[i])
		le.PutUint16(b[6+6*i:], alignments[i])
	}
	if p.Compressed {
		b[26] = flagCompressed
	}
	preambleSum(b).Put(b[28:])
}

// Parse parses the PreambleSize bytes at the start of b.
func (p *Preamble) Parse(b []byte) error {
	if !preambleSum(b).Matches(b[28:]) {
		return Malformed("%w on a frame's preamble", ErrChecksum)
	}
	*p = Preamble{Tag: Tag(b[0]), Compressed: b[26]&flagCompressed != 0}
	if tagNames[p.Tag] == "" {
		return Malformed("a frame has the unknown %v", p.Tag)
	}
	n := int(b[1])
	if n < 1 || n > MaxSegments || n > 1 && p.Tag != TagMessage {
		return Malformed("a %v frame claims %d segments", p.Tag, n)
	}
	for i := range n {
		p.Lens[i] = le.Uint32(b[2+6*i:])
	}
	if p.Segments() != n {
		return Malformed("the last segment of a %v frame is empty", p.Tag)
	}
	return nil
}

// SamePreamble reports whether b starts with the given bytes. The compiler
// compares halves in line, and would make a call for the whole.
func SamePreamble(b []byte, known *[PreambleSize]byte) bool {
	return *(*[PreambleSize / 2]byte)(b) == *(*[PreambleSize / 2]byte)(known[:]) &&
		*(*[PreambleSize / 2]byte)(b[PreambleSize/2:]) == *(*[PreambleSize / 2]byte)(known[PreambleSize/2:])
}

// ParseStatus reads an epilogue's first byte. A sender that has withdrawn a
// frame halfway marks it aborted, and the frame is skipped.
func ParseStatus(status byte) (aborted bool, err error) {
	switch status & 0xf {
	case StatusComplete:
		return false, nil
	case statusAborted:
		return true, nil
	default:
		return false, Malformed("a frame ends with the unknown status %#x", status)
	}
}

// Padded rounds n up to secure mode's block.
func Padded(n int) int { return (n + BlockSize - 1) &^ (BlockSize - 1) }
