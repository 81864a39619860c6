package mux_test

import (
	"bytes"
	"context"
	"errors"
	"net"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/bench/frame"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/mux"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
)

func run(t *testing.T, conn net.Conn) *mux.Client {
	client := mux.NewClient(conn, true)
	var running sync.WaitGroup
	running.Go(client.Run)
	t.Cleanup(func() {
		conn.Close()
		running.Wait()
	})
	return client
}

func dial(t *testing.T, handle mux.Handler) *mux.Client {
	testenv.NoLeaks(t)
	server := mux.NewServer(4, true, handle)
	t.Cleanup(func() { assert.NoError(t, server.Close()) })
	addr, err := server.Listen("127.0.0.1:0")
	require.NoError(t, err)
	conn, err := net.Dial("tcp", addr.String())
	require.NoError(t, err)
	return run(t, conn)
}

// There are more callers than any queue has room for.
func TestEachCallerGetsItsOwnReply(t *testing.T) {
	client := dial(t, func(request, buf []byte) ([]byte, error) { return append(buf[:0], request...), nil })
	var callers sync.WaitGroup
	for i := range 2500 {
		callers.Go(func() {
			request := bytes.Repeat([]byte{byte(i), byte(i >> 8)}, i%100+i/2490*100_000)
			if reply, err := client.Call(t.Context(), request); assert.NoError(t, err) {
				assert.True(t, bytes.Equal(request, reply.Data), "caller %d", i)
				reply.Release()
			}
		})
	}
	callers.Wait()
}

func TestACallEndsWithItsContextOrItsConn(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	gaveUp := make(chan struct{})
	client := dial(t, func([]byte, []byte) ([]byte, error) {
		cancel()
		<-gaveUp
		return nil, errors.New("this ends the conn")
	})
	_, err := client.Call(ctx, nil)
	close(gaveUp)
	require.ErrorIs(t, err, context.Canceled)
	for range 2 {
		_, err = client.Call(t.Context(), nil)
		require.Error(t, err)
	}
}

func TestAReplyIsChecked(t *testing.T) {
	near, far := net.Pipe()
	client := run(t, near)
	_, err := far.Write(append(frame.AppendHeader(nil, 1, []byte("right"), true), "wrong"...))
	require.NoError(t, err)
	_, err = client.Call(t.Context(), nil)
	assert.ErrorIs(t, err, frame.ErrChecksum)
}
