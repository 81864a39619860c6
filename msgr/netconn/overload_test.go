package netconn_test

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath"
	"github.com/asyncmsgr/asyncmsgr/msgr/netconn"
)

// An echo server stops reading while it cannot write, and the acks that would let
// it write arrive behind what it has not read.
func TestEchoesThatOutgrowThePoolFinishOnMultipath(t *testing.T) {
	const conns, poolSize = 16, 8 << 20
	payload := make([]byte, 3<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(payload)
	for _, paths := range []int{1, 2} {
		t.Run(fmt.Sprint(paths, " paths"), func(t *testing.T) {
			var work, callers sync.WaitGroup
			defer work.Wait()
			openSmall := func() *netconn.Network {
				network, err := netconn.Open(multipath.Stack{}, netconn.Config{Loops: 2, Pool: chunkpool.Config{MaxBytes: poolSize}})
				require.NoError(t, err)
				return network
			}
			server, client := openSmall(), openSmall()
			defer func() { assert.NoError(t, server.Close()) }()
			defer func() { assert.NoError(t, client.Close()) }()
			listener, err := server.Listen("0.0.0.0:0")
			require.NoError(t, err)
			work.Go(func() {
				for c, err := listener.Accept(); err == nil; c, err = listener.Accept() {
					work.Go(func() { _, _ = io.Copy(c, c) })
				}
			})
			port := listener.Addr().String()[len("0.0.0.0"):]
			if routes, _ := multipath.Find(client.Unwrap()); paths == 2 {
				require.NoError(t, routes.AddPath("127.0.0.1"+port, multipath.Path{Addr: "127.0.0.2" + port}))
			}

			start := make(chan struct{})
			for range conns {
				c, err := client.Dial(t.Context(), "127.0.0.1"+port)
				require.NoError(t, err)
				require.NoError(t, c.SetDeadline(time.Now().Add(testenv.Patience)))
				callers.Go(func() {
					<-start
					_, err := c.Write(payload)
					assert.NoError(t, err)
				})
				callers.Go(func() {
					echoed := make([]byte, len(payload))
					_, err := io.ReadFull(c, echoed)
					assert.NoError(t, err)
					assert.True(t, bytes.Equal(payload, echoed))
				})
			}
			close(start)
			callers.Wait()
		})
	}
}
