//go:build linux

package rdma_test

import (
	"bytes"
	"context"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv/softroce"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
)

// A landingWatch is a stack that counts the bytes which its dialled sockets put
// straight into one buffer.
type landingWatch struct {
	msgr.Stack
	msgr.Network
	buffer atomic.Pointer[[]byte]
	landed atomic.Int64
}

func (w *landingWatch) Open(host msgr.Host) (_ msgr.Network, err error) {
	w.Network, err = w.Stack.Open(host)
	return w, err
}

func (w *landingWatch) Unwrap() []msgr.Network { return []msgr.Network{w.Network} }

func (w *landingWatch) Dial(loop *eventloop.Loop, to msgr.DialTarget, handler msgr.SocketHandler) msgr.ConnectedSocket {
	s := w.Network.Dial(loop, to, handler)
	return watchedSocket{s, s.(msgr.Borrower), w}
}

type watchedSocket struct {
	msgr.ConnectedSocket
	msgr.Borrower
	watch *landingWatch
}

func (s watchedSocket) ReadBulk(dst chunkpool.Buf) (int, error) {
	filled, err := s.ConnectedSocket.ReadBulk(dst)
	buffer := *s.watch.buffer.Load()
	if err == nil && address(dst.Bytes())-address(buffer) < uintptr(len(buffer)) {
		s.watch.landed.Add(int64(filled))
	}
	return filled, err
}

func address(p []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(p))) }

func TestBytesLandInTheReadersBufferByRead(t *testing.T) {
	testLanding(t, rdma.Stack{Provider: rdma.SHM}, "127.0.0.1:0")
}

func TestGuestBytesLandInTheReadersBufferByRead(t *testing.T) {
	device, _ := softroce.Devices(t)
	testLanding(t, rdma.Stack{Provider: rdma.Verbs}, device.AnyPort())
}

func testLanding(t *testing.T, stack rdma.Stack, addr string) {
	const size, rounds = 4 << 20, 4
	config := msgr.Config{Liveness: 2 * testenv.Patience, HandshakeTimeout: testenv.Patience}
	data := make([]byte, rounds*size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)

	serving := config
	serving.Dispatcher = msgr.Concurrent(1, msgr.DispatcherFunc(func(ctx context.Context, m *msgr.Message) error {
		if stream := m.Stream(); stream != nil {
			_, err := stream.Write(data)
			return err
		}
		return m.Reply(ctx, &msgr.Message{Data: data[:size]})
	}))
	bound, err := newMessenger(t, stack, serving).Listen(addr)
	require.NoError(t, err)

	watch := &landingWatch{Stack: stack}
	client := newMessenger(t, watch, config)
	buffer, err := client.Pool().Get(size)
	require.NoError(t, err)
	defer buffer.Release()
	watch.buffer.Store(new(buffer.Bytes()))
	conn, err := client.Connect(bound.String())
	require.NoError(t, err)

	// expectLanding checks that all but so many bytes came by READ, and straight into the buffer.
	expectLanding := func(t *testing.T, total, but int, receive func()) {
		watch.landed.Store(0)
		before := stats(client).BulkBytes
		receive()
		t.Logf("of %d bytes, %d were READ and %d landed", total, stats(client).BulkBytes-before, watch.landed.Load())
		assert.GreaterOrEqual(t, int(stats(client).BulkBytes-before), total-but)
		assert.GreaterOrEqual(t, int(watch.landed.Load()), total-but)
		assert.LessOrEqual(t, int(stats(client).CopiedBytes), but)
	}
	t.Run("Message.Into", func(t *testing.T) {
		expectLanding(t, size, 0, func() {
			reply, err := conn.Call(patient(t), &msgr.Message{Into: buffer})
			require.NoError(t, err)
			defer reply.Release()
			assert.True(t, bytes.Equal(data[:size], buffer.Bytes()))
		})
	})
	t.Run("Stream.ReadInto", func(t *testing.T) {
		// What is sent before the reader has asked is copied, and waits in the heap.
		const firstWindow = 1 << 20
		expectLanding(t, len(data), firstWindow, func() {
			stream, err := conn.OpenStream(patient(t), &msgr.Message{})
			require.NoError(t, err)
			defer stream.Close()
			for round := range rounds {
				n, err := stream.ReadInto(buffer)
				require.NoError(t, err)
				assert.True(t, bytes.Equal(data[round*size:][:size], buffer.Bytes()[:n]))
			}
		})
	})
}
