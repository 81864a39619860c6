package msgr_test

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv/authtest"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/compress"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

var (
	snappyOnly = []msgr.Compressor{compress.Snappy{}}
	zstdOnly   = []msgr.Compressor{compress.Zstd{}}
)

func TestCompressedMessagesArriveWholeInEachMode(t *testing.T) {
	as := sharedKeyring(t)
	for _, compressors := range [][]msgr.Compressor{snappyOnly, zstdOnly} {
		for _, mode := range []msgr.Mode{msgr.ModeCRC, msgr.ModeSecure} {
			t.Run(fmt.Sprintf("%T/%v", compressors[0], mode), func(t *testing.T) {
				config := msgr.Config{Auth: as("osd.1"), Mode: mode, Compressors: compressors, CompressMin: 1, Dispatcher: echo}
				c := start(t, config).connect(start(t, config).addr)
				echoShapes(t, c, 15)
				require.Equal(t, compressors[0].Method(), c.Peer().Compression)
			})
		}
	}
}

func TestCompressionIsOffUnlessBothEndsShareAMethod(t *testing.T) {
	both := []msgr.Compressor{compress.Zstd{}, compress.Snappy{}}
	for _, test := range []struct {
		client, server []msgr.Compressor
		want           msgr.CompressionMethod
	}{
		{nil, nil, 0}, {both, nil, 0}, {nil, both, 0}, {snappyOnly, zstdOnly, 0},
		{both, snappyOnly, compress.Snappy{}.Method()}, {both, both, compress.Zstd{}.Method()},
	} {
		c := start(t, msgr.Config{Compressors: test.client}).connect(start(t, msgr.Config{Compressors: test.server, Dispatcher: echo}).addr)
		mustEcho(t, c, string(make([]byte, 4096)))
		require.Equal(t, test.want, c.Peer().Compression)
	}
}

func TestOnlyWhatIsLargeEnoughAndShrinksIsCompressed(t *testing.T) {
	config := msgr.Config{Compressors: snappyOnly, CompressMin: 2000, Dispatcher: echo}
	tap := startWiretap(t, start(t, config).addr)
	c := start(t, config).connect(tap.addr)
	sentAsItIs := func(front []byte) bool {
		mustEcho(t, c, string(front))
		return bytes.Contains(tap.recordings()[0], front)
	}
	require.True(t, sentAsItIs(bytes.Repeat([]byte("a"), 1999)))
	require.False(t, sentAsItIs(bytes.Repeat([]byte("b"), 2000)))

	noise := make([]byte, 60<<10) // Longer, it could go in fragments.
	_, _ = rand.Read(noise)
	require.True(t, sentAsItIs(noise))
}

// The wait spans several of the receiver's heartbeats, at each of which it drops idle buffers.
func TestACompressedMessageThatWaitsForMemoryArrivesAsSent(t *testing.T) {
	for _, mode := range []msgr.Mode{msgr.ModeCRC, msgr.ModeSecure} {
		t.Run(fmt.Sprint("mode ", mode), func(t *testing.T) {
			auth, kept, got := byTLS(t, authtest.NewAuthority(t).Config("osd.1")), make(keeper, 1), newInbox()
			var mux msgr.Mux
			mux.Handle(0, msgr.Fast(echo))
			mux.Handle(1, kept)
			mux.Handle(2, got)
			server := start(t, msgr.Config{Auth: auth, Mode: mode, Compressors: snappyOnly, Dispatcher: &mux, Receive: msgr.Throttle{Bytes: 50_000}})
			server.SpeakAsCeph() // Only then can a message that has arrived wait for room.
			other := start(t, msgr.Config{Auth: auth, Mode: mode}).connect(server.addr)
			require.NoError(t, other.Send(patient(t), &msgr.Message{Type: 1, Data: make([]byte, 100_000)}))
			held := kept.next(t)

			const liveness = time.Second
			c := start(t, msgr.Config{Auth: auth, Mode: mode, Compressors: snappyOnly, Liveness: liveness}).connect(server.addr)
			require.NoError(t, c.Ready(patient(t)))
			want := bytes.Repeat([]byte("a"), 200_000)
			require.NoError(t, c.Send(patient(t), &msgr.Message{Data: make([]byte, 900)}))
			require.NoError(t, c.Send(patient(t), &msgr.Message{Type: 2, Data: want}))
			eventually(t, func() bool { return server.Stats().Pauses > 0 })
			time.Sleep(liveness * 3 / 4)
			held.Release()
			require.True(t, bytes.Equal(want, got.next(t).Data))
		})
	}
}

// A liar is zstd with a false size on each payload.
type liar struct {
	compress.Zstd
	claim uint32
}

func (l liar) Compress(dst, src []byte) []byte {
	packed := l.Zstd.Compress(dst, src)
	if len(src) > 100 {
		binary.LittleEndian.PutUint32(packed[len(dst):], l.claim)
	}
	return packed
}

func TestExpansionIsCappedBeforeAnyMemoryIsSpent(t *testing.T) {
	got := newInbox()
	server, causes := startWatched(t, msgr.Config{Compressors: zstdOnly, MaxMessageSize: 64 << 20, Dispatcher: got})
	for claim, want := range map[uint32]error{
		64<<20 + 1: msgr.ErrTooLarge, 1<<32 - 1: msgr.ErrProtocol, 0: msgr.ErrProtocol, 100: compress.ErrCorrupt, 5000: compress.ErrCorrupt,
	} {
		c := start(t, msgr.Config{Compressors: []msgr.Compressor{liar{claim: claim}}}).connect(server.addr)
		require.NoError(t, c.Send(patient(t), &msgr.Message{Data: make([]byte, 4096)}))
		require.ErrorIs(t, testenv.Receive(t, causes), want, "a claim of %d", claim)
	}
	require.Empty(t, got)
	require.Less(t, server.Stats().Pool.MappedBytes, 8<<20)
}

func TestCompressionAllocatesNothing(t *testing.T) {
	for _, compressors := range [][]msgr.Compressor{snappyOnly, zstdOnly} {
		config := msgr.Config{Compressors: compressors}
		requireNoAllocation(t, tcp.Stack{}, config, config)
	}
}
