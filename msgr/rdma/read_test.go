//go:build linux

package rdma

import (
	"io"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/shm"
)

// There is a test here for each rule in read.go.

var onSHM = Stack{Provider: SHM}

func (p *probe) awaitChunks(n int) {
	p.t.Helper()
	p.until("chunks", func() bool { return p.inner().inbox.completed.Len() == n })
}

// read reads once, and also returns how many notifies that caused.
func (p *probe) read(size int) (text string, notifies uint64, err error) {
	p.do(func() {
		before, buffer := p.Stats().Notifies, make([]byte, size)
		var n int
		n, err = p.Read(buffer)
		text, notifies = string(buffer[:n]), p.Stats().Notifies-before
	})
	return text, notifies, err
}

func TestOneNotifyForABatch(t *testing.T) {
	client, server := newPair(t, onSHM)
	before := server.Stats().Notifies
	server.do(func() { // Both arrive while its loop is busy.
		client.say("one")
		client.say("two")
	})
	server.awaitChunks(2)
	stats := server.Stats()
	assert.Equal(t, before+1, stats.Notifies)
	assert.EqualValues(t, 2, stats.ChunksReceived)
	assert.EqualValues(t, 6, stats.BytesReceived)
}

func TestAReadPrefetchesEveryChunk(t *testing.T) {
	client, server := newPair(t, onSHM)
	client.say("one")
	client.say("two")
	client.do(func() { assert.NoError(t, client.CloseWrite()) }) // With no credit left.
	server.awaitChunks(3)

	text, _, err := server.read(1)
	require.NoError(t, err)
	assert.Equal(t, "o", text)
	server.do(func() {
		s := server.inner()
		assert.Zero(t, s.inbox.completed.Len())
		assert.Equal(t, 2, s.inbox.buffers.Len())
		assert.True(t, s.inbox.ended, "the empty chunk is the FIN")
	})
	assert.EqualValues(t, 1, server.Stats().FINs)
	assert.EqualValues(t, 1, server.Stats().Reads)
}

func TestADrainedChunkIsReplaced(t *testing.T) {
	client, server := newPair(t, Stack{Provider: SHM, MaxCredits: floorCredits})
	inUse := func() int { return server.host.Pool.Stats().InUseChunks }
	posted := func(n int) func() bool { return func() bool { return server.inner().receiver.claimed == n } }
	client.say("one")
	client.say("two")
	server.awaitChunks(2)
	server.until("control receives", posted(controlCredits))
	before := inUse()

	_, _, _ = server.read(2)
	server.until("no refill for a chunk that is not drained", posted(controlCredits))
	_, _, _ = server.read(4)
	server.until("a refill", posted(firstReceives))
	assert.Equal(t, before, inUse(), "two went back to the pool, and two came from it")
}

func TestRefillCatchesUpAfterExhaustion(t *testing.T) {
	client, server := newPair(t, Stack{Provider: SHM, MaxCredits: floorCredits})
	client.say("one")
	client.say("two")
	server.awaitChunks(2)
	server.until("control receives", func() bool { return server.inner().receiver.claimed == controlCredits })

	var hoard chunkpool.List
	cache := server.host.Pool.NewCache()
	defer cache.Close()
	for size := chunkpool.MaxSize; size >= minChunkSize; size /= 2 {
		for b, err := cache.GetUrgent(size); err == nil; b, err = cache.GetUrgent(size) {
			hoard.Append(b)
		}
	}
	server.do(func() { assert.NoError(t, server.ReadInto(&hoard)) })
	client.say("three")
	server.until("a backlog", func() bool { return server.inner().marks.needsMemory && server.inner().flow.data.vacant == 2 })

	hoard.Reset()
	server.expect([]byte("three"))
	server.until("all of it", func() bool { return server.inner().receiver.claimed == firstReceives })
}

func TestAReadNotifiesOnceIfBytesRemain(t *testing.T) {
	client, server := newPair(t, onSHM)
	client.say("one")
	client.say("two")
	server.awaitChunks(2)
	for _, want := range []struct {
		text     string
		notifies uint64
		err      error
	}{{"on", 1, nil}, {"et", 1, nil}, {"wo", 0, nil}, {"", 0, msgr.ErrWouldBlock}} {
		text, notifies, err := server.read(2)
		assert.Equal(t, want.text, text)
		assert.Equal(t, want.notifies, notifies, "after %q", text)
		assert.Equal(t, want.err, err)
	}
}

func TestBytesComeBeforeAnError(t *testing.T) {
	for name, c := range map[string]struct {
		end  func(*probe)
		want error
	}{
		"Close": {(*probe).Close, io.EOF},
		"Abort": {func(p *probe) { p.Abort() }, syscall.ECONNRESET},
	} {
		t.Run(name, func(t *testing.T) {
			client, server := newPair(t, onSHM)
			client.say("last words")
			client.do(func() { c.end(client) })
			server.until("the end of the queue pair", func() bool { return server.inner().life.phase == gone })

			text, notifies, err := server.read(100)
			require.NoError(t, err)
			assert.Equal(t, "last words", text)
			assert.EqualValues(t, 1, notifies, "the end is still to be read")
			for range 2 {
				_, notifies, err = server.read(100)
				assert.ErrorIs(t, err, c.want)
				assert.Zero(t, notifies)
			}
		})
	}
}

func TestEarlyChunksWaitForTheEndOfSetup(t *testing.T) {
	stack, _ := onCard(t, Stack{}, shm.Profile{})
	server := newNode(t, stack)
	ceph := dialAsCeph(t, server.addr, defaultCephBufferSize)
	ceph.send([]byte("one"))
	ceph.send([]byte("two"))
	server.until("chunks", func() bool { return server.Stats().ChunksReceived == 2 })
	assert.Zero(t, server.Stats().Notifies)
	assert.Empty(t, server.accepted)

	ceph.acknowledge()
	p := testenv.Receive(t, server.accepted)
	server.until("the handler", func() bool { return p.readables.Load() > 0 })
	assert.EqualValues(t, 1, server.Stats().Notifies)
	assert.EqualValues(t, 1, p.readables.Load())
	p.expect([]byte("onetwo"))
}
