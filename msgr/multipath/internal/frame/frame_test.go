package frame

import (
	"encoding/hex"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	sampleHeader = Header{Kind: Data, Flags: AckNow, Length: 0x1234, Value: 0x0102030405, Ack: 0x0607, Window: 16 << 20, PathAck: 9}
	sampleHello  = Hello{Open: true, Slot: 3, Token: Token([]byte("0123456789abcdef")), Attempt: 7}
)

func encode(h Header) (b [HeaderSize]byte) {
	h.Put(&b)
	return b
}

func TestWireBytes(t *testing.T) {
	header := encode(sampleHeader)
	assert.Equal(t, "0101c51d34120000"+"0504030201000000"+"0706000000000000"+"0000000109000000", hex.EncodeToString(header[:]))
	assert.Equal(t, "\x89MPATH\r\n\x01\x01\x03\x00\x00\x00\x00\x000123456789abcdef\x07\x00\x00\x00\x00\x00\x00\x00", string(sampleHello.Append(nil)))
	assert.Equal(t, "\x89MPATH\r\n\x01\x02\x00\x00\x00\x00\x00\x00", string(AppendReply(nil, Stale)))
	assert.Equal(t, uint64(0x00000009_0005_0002), Settings{Serial: 9, Slots: 0b101, Policy: MinLatency}.Value())
}

func TestEachFlippedBitIsCaught(t *testing.T) {
	for bit := range HeaderSize * 8 {
		b := encode(sampleHeader)
		b[bit/8] ^= 1 << (bit % 8)
		assert.ErrorIs(t, new(Header).Parse(&b), ErrMalformed, "bit %d", bit)
	}
}

func TestBadHeaders(t *testing.T) {
	for want, h := range map[string]Header{
		"unknown kind 0":           {},
		"unknown kind 9":           {Kind: Close + 1},
		"unknown flags":            {Kind: Ack, Flags: 4},
		"payload of 0 bytes":       {Kind: Data},
		"payload of 1 bytes":       {Kind: Ping, Length: 1},
		"payload of 1048577 bytes": {Kind: Data, Length: MaxPayload + 1},
	} {
		b := encode(h)
		assert.ErrorContains(t, new(Header).Parse(&b), want)
	}
}

func TestBadGreetings(t *testing.T) {
	for _, c := range []struct {
		at    int
		value byte
		want  Verdict
	}{{0, 'c', BadHello}, {8, 2, BadVersion}, {9, 2, BadHello}, {10, MaxPaths, BadHello}, {32, 0, BadHello}} {
		b := [HelloSize]byte(sampleHello.Append(nil))
		b[c.at] = c.value
		_, verdict := ParseHello(&b)
		assert.Equal(t, c.want, verdict, "byte %d", c.at)
	}
	reply := [ReplySize]byte(AppendReply(nil, Welcome))
	reply[8]++
	assert.Equal(t, BadVersion, ParseReply(&reply))
}

// FuzzParse checks that whatever parses encodes to something that parses alike.
func FuzzParse(f *testing.F) {
	header := encode(sampleHeader)
	f.Add(header[:])
	f.Add(sampleHello.Append(nil))
	f.Add(AppendReply(nil, Stale))
	f.Fuzz(func(t *testing.T, input []byte) {
		var b [HelloSize]byte
		copy(b[:], input)

		var h Header
		if h.Parse((*[HeaderSize]byte)(b[:])) == nil {
			require.Equal(t, [HeaderSize]byte(b[:]), encode(h))
		}
		if settings, err := ParseSettings(h.Value); err == nil {
			require.Equal(t, h.Value, settings.Value())
		}
		if hello, verdict := ParseHello(&b); verdict == Welcome {
			again, _ := ParseHello((*[HelloSize]byte)(hello.Append(nil)))
			require.Equal(t, hello, again)
			require.Less(t, hello.Slot, Slot(MaxPaths))
		}
		verdict := ParseReply((*[ReplySize]byte)(b[:]))
		require.Equal(t, verdict, ParseReply((*[ReplySize]byte)(AppendReply(nil, verdict))))
	})
}
