//go:build linux

package rdma

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
)

func TestAnIdleSocketOnSharedMemoryHoldsWhatOneOnACardDoes(t *testing.T) {
	const sockets = 20
	client, server := newPlainNode(t, onSHM), newPlainNode(t, onSHM)
	client.connect(server) // The first pays for the queue.
	before := server.host.Pool.Stats().InUseBytes
	var near, far *probe
	for range sockets {
		near, far = client.connect(server)
	}
	assert.InDelta(t, 40<<10, (server.host.Pool.Stats().InUseBytes-before)/sockets, 2<<10)

	data := noise(60 << 10)
	near.send(near.buffer(data))
	far.expect(data)
	assert.EqualValues(t, 1, server.Stats().ChunksReceived, "and a long send is still one")
}

func TestALongSendArrivesWhenThePoolHasRunOut(t *testing.T) {
	client, server := newNode(t, onSHM).connect(newNodeWithPool(t, Stack{Provider: SHM, ChunkSize: 64 << 10}, chunkpool.Config{MaxBytes: 4 << 20}))
	var hoard, lent chunkpool.List
	server.do(func() {
		cache := server.workers[server.loop].cache
		for size := 256 << 10; size >= 8<<10; size /= 2 {
			for b, err := cache.GetUrgent(size); err == nil; b, err = cache.GetUrgent(size) {
				hoard.Append(b)
			}
		}
	})
	data := noise(1 << 20)
	client.send(client.buffer(data))
	server.until("the sends that had credits", func() bool {
		_ = server.ReadInto(&lent) // It is told to wait, in between.
		return lent.Len() > 64<<10 && server.inner().marks.needsMemory
	})
	got := make([]byte, lent.Len())
	assert.Less(t, len(got), len(data)/2, "the rest waits for the pool")
	lent.Drain(got)
	assert.True(t, bytes.HasPrefix(data, got))
	hoard.Reset()
	server.expect(data[len(got):])
}
