package proto

import "github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"

// Where the parts of an uncompressed message lie in crc mode.
//
//	preamble | header | its sum | front, middle, data | status | their three sums
const (
	headerAt    = wire.PreambleSize
	headerSumAt = headerAt + wire.HeaderSize
	payloadAt   = headerSumAt + wire.ChecksumSize
	// minWhole is the size of all but the payload.
	minWhole = payloadAt + wire.EpilogueSize

	// These count from the start of the epilogue.
	frontSumAt  = 1
	middleSumAt = frontSumAt + wire.ChecksumSize
	dataSumAt   = middleSumAt + wire.ChecksumSize
)

// cut cuts a payload into its segments.
func cut(payload []byte, frontLen, middleLen uint32) (front, middle, data []byte) {
	middleAt := uint64(frontLen)
	dataAt := middleAt + uint64(middleLen)
	return payload[:middleAt:middleAt], payload[middleAt:dataAt:dataAt], payload[dataAt:len(payload):len(payload)]
}
