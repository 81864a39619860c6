package netconn_test

import (
	"io"
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

// eachConn runs a benchmark on package net's conns, and on ours.
func eachConn(b *testing.B, run func(b *testing.B, client, server net.Conn)) {
	b.Run("net", func(b *testing.B) {
		listener, err := net.Listen("tcp", anyPort)
		require.NoError(b, err)
		defer listener.Close()
		client, err := net.Dial("tcp", listener.Addr().String())
		require.NoError(b, err)
		defer client.Close()
		server, err := listener.Accept()
		require.NoError(b, err)
		defer server.Close()
		run(b, client, server)
	})
	b.Run("tcp", func(b *testing.B) {
		client, server := newLink(b, tcp.Stack{}, anyPort).pair(b)
		run(b, client, server)
	})
	b.Run("shm", func(b *testing.B) {
		client, server := newLink(b, rdma.Stack{Provider: rdma.SHM}, anyPort).pair(b)
		run(b, client, server)
	})
}

// exchange sends requests of the given size, each answered with 64 bytes.
func exchange(size int) func(*testing.B, net.Conn, net.Conn) {
	return func(b *testing.B, client, server net.Conn) {
		const replySize = 64
		go func() {
			for buf := make([]byte, size); ; {
				if _, err := io.ReadFull(server, buf); err != nil {
					return
				}
				_, _ = server.Write(buf[:replySize])
			}
		}()
		buf := make([]byte, size)
		b.SetBytes(int64(size))
		for b.Loop() {
			_, _ = client.Write(buf) // A failure shows in the read.
			if _, err := io.ReadFull(client, buf[:replySize]); err != nil {
				b.Fatal(err)
			}
		}
	}
}

func BenchmarkRoundTrip(b *testing.B) { eachConn(b, exchange(64)) }
func BenchmarkBulk(b *testing.B)      { eachConn(b, exchange(4<<20)) }
