package wire_test

import (
	"encoding/hex"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

var (
	v4    = wire.Addr{Type: wire.AddrMsgr2, Nonce: 7, Endpoint: netip.MustParseAddrPort("10.0.0.2:6800")}
	v6    = wire.Addr{Type: wire.AddrAny, Nonce: 1 << 31, Endpoint: netip.MustParseAddrPort("[2001:db8::1]:0")}
	ident = wire.Ident{Addrs: []wire.Addr{v4, v6, {}}, ID: -1, GlobalSeq: 2, Supported: 3, Required: 4, Flags: 5, Cookie: 6}
	offer = &wire.Offer{Version: wire.OurVersion, Instance: 1, Route: 2, Target: v4, MaxMessage: 5, MaxBundled: 3, Liveness: time.Second, NoChecksum: true}

	frames = []wire.Control{
		&wire.Hello{Type: 4, Peer: v4}, &wire.Hello{Type: 8, Peer: v6, Offer: offer},
		&wire.AuthRequest{Method: 2, Modes: []wire.Mode{2, 1}, Payload: []byte("a")},
		&wire.AuthBadMethod{Method: 2, Result: -13, Methods: []wire.AuthMethod{1}, Modes: []wire.Mode{1}},
		&wire.AuthReplyMore{Payload: []byte("b")}, &wire.AuthRequestMore{Payload: []byte("c")},
		&wire.AuthDone{GlobalID: 1, Mode: 2, Payload: []byte("d")}, &wire.AuthSignature{Sum: [32]byte{1, 31: 2}},
		&wire.CompressionRequest{Wanted: true, Methods: []wire.CompressionMethod{3, 1}}, &wire.CompressionDone{Agreed: true, Method: 3},
		&wire.ClientIdent{Ident: ident, Target: v4}, &wire.ServerIdent{Ident: ident}, &wire.MissingFeatures{Missing: 1 << 63},
		&wire.Reconnect{Addrs: []wire.Addr{v4}, ClientCookie: 1, ServerCookie: 2, GlobalSeq: 3, ConnectSeq: 4, Received: 5},
		&wire.Reset{Full: true}, &wire.Retry{ConnectSeq: 1}, &wire.RetryGlobal{GlobalSeq: 1}, &wire.ReconnectOK{Received: 1}, &wire.Wait{},
		&wire.Keepalive{Stamp: wire.StampOf(1500 * time.Millisecond)}, &wire.KeepaliveAck{}, &wire.Ack{Seq: 1},
		&wire.GoingAway{Vacated: true}, &wire.Goodbye{Ack: 1},
	}
)

func TestControlFramesRoundTripAndRefuseTruncation(t *testing.T) {
	for _, frame := range frames {
		b := wire.AppendControl(nil, frame)
		parsed, err := wire.ParseControl(wire.TagOf(frame), append(b, "later fields"...))
		require.NoError(t, err)
		assert.Equal(t, frame, parsed)
		for n := range len(b) {
			if parsed, err := wire.ParseControl(wire.TagOf(frame), b[:n]); err == nil {
				require.Nil(t, parsed.(*wire.Hello).Offer, "only a HELLO is whole without its end")
			}
		}
	}
}

func requireBytes(t *testing.T, want string, got []byte) {
	t.Helper()
	require.Equal(t, strings.ReplaceAll(want, " ", ""), hex.EncodeToString(got))
}

// A change to these bytes needs a new wire.OurVersion.
func TestTheBytesOnTheWire(t *testing.T) {
	const (
		addr   = "01 0101 1c000000 02000000 07000000 10000000 0200 1a90 0a000002 0000000000000000"
		header = "0700000000000000 0201000000000000 0b0a 7f00 0200 0d0c00000000 0300000000000000 03 0100 05 46"
	)
	put := make([]byte, wire.HeaderSize)
	sampleRequest.Put(put)
	requireBytes(t, header, put)
	requireBytes(t, header+"01000000 02000000 03000000", (&wire.Begin{Header: sampleRequest, Lens: wire.Lens{1, 2, 3}}).Append(nil))
	requireBytes(t, "636570682076320a 1000 0100000000000000 0200000000000000", wire.Banner{Supported: 1, Required: 2}.Append(nil))
	requireBytes(t, "04 06 0100000000000000 02000000", wire.Note{Op: wire.OpBacklog, Level: 6, Bytes: 1, Messages: 2}.Append(nil))
	requireBytes(t, "c0 c1 c2 c3 c4", []byte{byte(wire.TagNotes), byte(wire.TagGoodbye), byte(wire.TagBundle), byte(wire.TagGoingAway), byte(wire.TagBegin)})
	requireBytes(t, "04"+addr+hex.EncodeToString([]byte("async-msgr"))+"02 0100000000000000 0200000000000000"+addr+"0500000000000000 0300 00ca9a3b00000000 01",
		wire.AppendControl(nil, &wire.Hello{Type: 4, Peer: v4, Offer: offer}))
}

func TestOnlyTheVersionIsReadOfAnotherVersionsOffer(t *testing.T) {
	hello := wire.AppendControl(nil, &wire.Hello{Type: 4, Peer: v4})
	for trailer, want := range map[string]wire.Version{"asyncmsgr\x01\x01": 1, "async-msgr\x03 and new fields": 3} {
		parsed, err := wire.ParseControl(wire.TagHello, slices.Concat(hello, []byte(trailer)))
		require.NoError(t, err)
		assert.Equal(t, &wire.Offer{Version: want}, parsed.(*wire.Hello).Offer)
	}
}

func TestChecksumsHaveNoFinalInversion(t *testing.T) {
	const standardCheckValue = 0xe3069283 // CRC-32C of "123456789"
	assert.Equal(t, ^uint32(standardCheckValue), uint32(wire.Sum([]byte("1234")).Add([]byte("56789"))))
	assert.Equal(t, uint32(0xffffffff), uint32(wire.Sum(nil)))
}

func TestEveryFlippedBitOfAPreambleIsCaught(t *testing.T) {
	want := wire.Preamble{Tag: wire.TagMessage, Lens: [...]uint32{41, 0, 9, 0}, Compressed: true}
	b := make([]byte, wire.PreambleSize)
	want.Put(b)
	var got wire.Preamble
	require.NoError(t, got.Parse(b))
	assert.Equal(t, want, got)
	for bit := range 8 * len(b) {
		b[bit/8] ^= 1 << (bit % 8)
		require.ErrorIs(t, got.Parse(b), wire.ErrChecksum)
		b[bit/8] ^= 1 << (bit % 8)
	}
}

func TestAddressesAreOrderedByTheirBytes(t *testing.T) {
	low, high := v4, v4
	low.Nonce, high.Nonce = 0x100, 0x001 // Little-endian, so the low byte leads.
	assert.Negative(t, low.Compare(high))
	high = v4
	high.Endpoint = netip.MustParseAddrPort("10.0.0.1:6801") // The port comes before the address.
	assert.Negative(t, v4.Compare(high))
}

func FuzzControl(f *testing.F) {
	for _, frame := range frames {
		f.Add(byte(wire.TagOf(frame)), wire.AppendControl(nil, frame))
	}
	f.Fuzz(func(t *testing.T, tag byte, b []byte) {
		frame, err := wire.ParseControl(wire.Tag(tag), b)
		if err != nil {
			require.ErrorIs(t, err, wire.ErrMalformed)
			return
		}
		encoded := wire.AppendControl(nil, frame)
		again, err := wire.ParseControl(wire.Tag(tag), encoded)
		require.NoError(t, err)
		require.Equal(t, encoded, wire.AppendControl(nil, again))
	})
}

func FuzzNote(f *testing.F) {
	f.Add(wire.Note{Op: wire.OpGrant, Level: wire.Levels - 1, Bytes: 1 << 20, Messages: 3}.Append(nil))
	f.Fuzz(func(t *testing.T, b []byte) {
		note, rest, err := wire.ParseNote(b)
		if err != nil {
			require.ErrorIs(t, err, wire.ErrMalformed)
			return
		}
		require.Equal(t, b, append(note.Append(nil), rest...))
	})
}

func FuzzHeader(f *testing.F) {
	f.Add(slices.Repeat([]byte{0xff}, wire.HeaderSize))
	f.Add([]byte{1})
	f.Fuzz(func(t *testing.T, b []byte) {
		var first, second wire.Header
		if err := first.Parse(b); err != nil {
			require.ErrorIs(t, err, wire.ErrMalformed)
			return
		}
		require.GreaterOrEqual(t, first.Timeout.Duration(), time.Duration(0))
		encoded := make([]byte, wire.HeaderSize)
		first.Put(encoded)
		require.NoError(t, second.Parse(encoded))
		require.Equal(t, first, second)
	})
}
