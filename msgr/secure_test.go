package msgr_test

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv/softroce"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

var stacksToSecure = map[string]msgr.Stack{
	"tcp": tcp.Stack{}, "shm": rdma.Stack{Provider: rdma.SHM}, "multipath": multipath.Stack{},
}

// echoShapes sends messages whose parts lie on each side of a block, of the bulk
// size and of a chunk, and checks what comes back.
func echoShapes(t *testing.T, c *msgr.Conn, count int) {
	t.Helper()
	rng, sizes := testenv.Rand(t), []int{0, 0, 1, 15, 16, 17, 48, 1000, 16<<10 - 33, 16 << 10, 64<<10 + 1, 1 << 20}
	part := func() []byte { return pattern(sizes[rng.IntN(len(sizes))], rng.Int()) }
	for range count {
		sent := &msgr.Message{Front: part(), Middle: part(), Data: part()}
		reply, err := c.Call(patient(t), sent)
		require.NoError(t, err)
		same := bytes.Equal(sent.Front, reply.Front) && bytes.Equal(sent.Middle, reply.Middle) && bytes.Equal(sent.Data, reply.Data)
		reply.Release()
		require.True(t, same, "front %d, middle %d, data %d", len(sent.Front), len(sent.Middle), len(sent.Data))
	}
}

func echoSecurely(t *testing.T, stack msgr.Stack, addr string, as credentials, count int) {
	server := startOn(t, stack, addr, msgr.Config{Auth: as("osd.1"), Dispatcher: echo})
	c := startOn(t, stack, "", msgr.Config{Auth: as("client.a")}).connect(server.addr)
	echoShapes(t, c, count)
	require.True(t, c.Peer().Secure)
}

func TestSecureModeOnEachStack(t *testing.T) {
	for name, stack := range stacksToSecure {
		t.Run(name, func(t *testing.T) {
			withEachMethod(t, func(t *testing.T, as credentials) { echoSecurely(t, stack, "127.0.0.1:0", as, 30) })
		})
	}
}

func TestGuestSecureModeOnVerbs(t *testing.T) {
	device, _ := softroce.Devices(t)
	echoSecurely(t, rdma.Stack{Provider: rdma.Verbs}, device.AnyPort(), sharedKeyring(t), 15)
}

func TestSecureModeAllocatesNothing(t *testing.T) {
	as := sharedKeyring(t)
	for name, stack := range stacksToSecure {
		t.Run(name, func(t *testing.T) {
			requireNoAllocation(t, stack, msgr.Config{Auth: as("client.a")}, msgr.Config{Auth: as("osd.1")})
		})
	}
}

func TestAnAlteredFrameReachesNoDispatcher(t *testing.T) {
	as, rng := sharedKeyring(t), testenv.Rand(t)
	got := newInbox()
	server, causes := startWatched(t, msgr.Config{Auth: as("osd.1"), Dispatcher: got})
	client := start(t, msgr.Config{Auth: as("client.a")})
	// open returns a conn that has nothing more to say, so the next bytes are a message's.
	open := func() (*wiretap, *msgr.Conn) {
		tap := startWiretap(t, server.addr)
		c := client.connect(tap.addr)
		_, err := c.Ping(patient(t))
		require.NoError(t, err)
		return tap, c
	}

	const opening, epilogueAndTag = 96, 32
	// The smallest goes in a bundle, whose first 48 bytes lie in the opening.
	for size, end := range map[int]int{74: opening + 64 + 16, 2048: opening + 2048 + epilogueAndTag, 100 << 10: opening + 100<<10 + epilogueAndTag} {
		for _, at := range []int{0, 40, opening - 1, opening, opening + rng.IntN(size), end - epilogueAndTag, end - 1} {
			tap, c := open()
			tap.setEdit(func(b []byte) []byte {
				if at -= len(b); at < 0 && at >= -len(b) {
					return flipped(b, at)
				}
				return b
			})
			require.NoError(t, c.Send(patient(t), &msgr.Message{Data: pattern(size, 0)}))
			require.ErrorIs(t, testenv.Receive(t, causes), msgr.ErrTampered)
			require.Empty(t, got)
		}
	}

	tap, c := open()
	tap.setEdit(func(b []byte) []byte { return slices.Concat(b, b) })
	require.NoError(t, c.Send(patient(t), &msgr.Message{Front: []byte("once")}))
	require.ErrorIs(t, testenv.Receive(t, causes), msgr.ErrTampered, "a repeated frame")
	require.Len(t, got, 1)
}

// Zeros encrypt to the bare key stream, so a nonce that was used twice, in either
// direction or on any socket, would show as a repeated run of bytes.
func TestNoNonceIsUsedTwiceEvenInAReplay(t *testing.T) {
	withEachMethod(t, func(t *testing.T, as credentials) {
		const size, rounds = 4096, 4
		got := newInbox()
		tap := startWiretap(t, start(t, msgr.Config{Auth: as("osd.1"), Policy: msgr.StatefulServer, Dispatcher: echo}).addr)
		c := start(t, msgr.Config{Auth: as("client.a"), Policy: msgr.LosslessClient, Dispatcher: got}).connect(tap.addr)
		zeros := make([]byte, size)
		for range rounds {
			require.NoError(t, c.Send(patient(t), &msgr.Message{Data: zeros}))
			got.next(t)
			swallowed, count := make(chan struct{}), 0
			tap.setEdit(func(b []byte) []byte {
				if count += len(b); count > size && count-len(b) <= size {
					close(swallowed)
				}
				return nil
			})
			require.NoError(t, c.Send(patient(t), &msgr.Message{Data: zeros}))
			testenv.Receive(t, swallowed)
			tap.cut()
			require.Equal(t, zeros, got.next(t).Data)
		}
		eventually(t, func() bool { return c.Stats().Replayed >= rounds })

		// A run this long is in no part of the handshake that is the same each time.
		const run = 1024
		streams := tap.recordings()
		for _, stream := range streams {
			for at := 0; at+run <= len(stream); at += run {
				count := 0
				for _, other := range streams {
					count += bytes.Count(other, stream[at:at+run])
				}
				require.Equal(t, 1, count)
			}
		}
		require.Greater(t, len(bytes.Join(streams, nil)), 5*rounds*size, "every copy was recorded")
	})
}
