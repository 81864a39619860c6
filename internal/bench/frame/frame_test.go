package frame

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCheck(t *testing.T) {
	payload := []byte("123456789")
	encoded := AppendHeader(nil, 7, payload, true)
	assert.Equal(t, []byte{0x83, 0x92, 0x06, 0xe3}, encoded[12:], "the check value of CRC-32C")
	header, err := ParseHeader(encoded)
	require.NoError(t, err)
	assert.NoError(t, header.Check(payload[:4], nil, payload[4:]))
	assert.ErrorIs(t, header.Check([]byte("123456780")), ErrChecksum)
	assert.ErrorContains(t, header.Check(payload[1:]), "8 bytes")

	header, err = ParseHeader(AppendHeader(nil, 7, payload, false))
	require.NoError(t, err)
	assert.NoError(t, header.Check([]byte("123456780")))
}

func FuzzParseHeader(f *testing.F) {
	f.Add(AppendHeader(nil, 1, []byte("x"), true))
	f.Add([]byte("GET / HTTP/1.1\r\nHost:"))
	f.Fuzz(func(t *testing.T, b []byte) {
		if header, err := ParseHeader(b); err == nil {
			require.LessOrEqual(t, uint(header.Len), uint(MaxPayload))
		}
	})
}
