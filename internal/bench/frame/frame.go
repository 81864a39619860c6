// Package frame is the request format of the systems that bring none of their
// own: plain net.Conn, and the peers. A request is a header and a payload; a reply
// is a bare tag.
package frame

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
)

// The header is the tag, the payload's length and its CRC-32C, little-endian. The
// length's top bit says that there is no checksum.
const (
	HeaderLen = 16
	ReplyLen  = 8

	// MaxPayload bounds what a header can make a server allocate.
	MaxPayload = 256 << 20

	unchecked = 1 << 31
)

// ErrChecksum means that a payload does not match its header.
var ErrChecksum = errors.New("a payload has the wrong checksum")

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A Header comes before each payload.
type Header struct {
	Tag     uint64
	Len     int
	sum     uint32
	checked bool
}

// AppendHeader appends the header for payload to dst.
func AppendHeader(dst []byte, tag uint64, payload []byte, checksum bool) []byte {
	length, sum := uint32(len(payload))|unchecked, uint32(0)
	if checksum {
		length, sum = uint32(len(payload)), crc32.Checksum(payload, castagnoli)
	}
	dst = binary.LittleEndian.AppendUint64(dst, tag)
	dst = binary.LittleEndian.AppendUint32(dst, length)
	return binary.LittleEndian.AppendUint32(dst, sum)
}

// ParseHeader reads the header at the start of b.
func ParseHeader(b []byte) (Header, error) {
	if len(b) < HeaderLen {
		return Header{}, fmt.Errorf("a request of %d bytes is shorter than its header", len(b))
	}
	length := binary.LittleEndian.Uint32(b[8:])
	h := Header{
		Tag:     binary.LittleEndian.Uint64(b),
		Len:     int(length &^ unchecked),
		sum:     binary.LittleEndian.Uint32(b[12:]),
		checked: length&unchecked == 0,
	}
	if h.Len > MaxPayload {
		return Header{}, fmt.Errorf("a payload of %d bytes is over the limit of %d", h.Len, MaxPayload)
	}
	return h, nil
}

// Check compares a payload, which may be in pieces, with its header.
func (h Header) Check(payload ...[]byte) error {
	var length int
	var sum uint32
	for _, piece := range payload {
		length += len(piece)
		if h.checked {
			sum = crc32.Update(sum, castagnoli, piece)
		}
	}
	if length != h.Len {
		return fmt.Errorf("a payload has %d bytes, and its header says %d", length, h.Len)
	}
	if h.checked && sum != h.sum {
		return ErrChecksum
	}
	return nil
}

// AppendReply appends a reply to dst.
func AppendReply(dst []byte, tag uint64) []byte { return binary.LittleEndian.AppendUint64(dst, tag) }

// Reply reads the reply at the start of b, which has at least ReplyLen bytes.
func Reply(b []byte) uint64 { return binary.LittleEndian.Uint64(b) }
