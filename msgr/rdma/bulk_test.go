package rdma

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/shm"
)

func TestBulkIsReadWithNoCopyAndExposedOnlyMeanwhile(t *testing.T) {
	stack, _ := onCard(t, Stack{}, shm.Profile{Memlock: 64 << 20})
	client, server := newPair(t, stack)
	client.transfer(server, []byte("warm"))
	before := client.Stats().PinnedBytes

	data := noise(maxPinnedRun + 300<<10)
	client.send(client.buffer(data).AsBulk())
	server.awaitChunks(2)
	assert.Equal(t, before+len(data), client.Stats().PinnedBytes, "just those bytes, and not their region")

	server.expect(data)
	client.until("revocation", func() bool { return client.Stats().PinnedBytes == before })
	assert.EqualValues(t, 2, client.Stats().RunsSent)
	assert.EqualValues(t, len(data), server.Stats().BulkBytes)
	assert.Zero(t, client.Stats().Copies+server.Stats().Copies)
}

func TestBulkGoesAsSendsWhenREADIsOff(t *testing.T) {
	able, _ := onCard(t, Stack{}, shm.Profile{})
	unable, _ := onCard(t, Stack{}, shm.Profile{NoReads: true})
	unwilling, _ := onCard(t, Stack{BulkThreshold: -1}, shm.Profile{})
	for _, ends := range [][2]rigged{{able, unable}, {unable, able}, {unwilling, able}} {
		client, server := newNode(t, ends[0]).connect(newNode(t, ends[1]))
		client.transfer(server, noise(300<<10))
		assert.Zero(t, client.Stats().RunsSent)
	}
}

func TestARunThatIsLostCutsTheStream(t *testing.T) {
	client, server := newPair(t, onSHM)
	client.send(client.buffer([]byte("head")), client.buffer(noise(1<<20)).AsBulk())
	client.do(func() { assert.NoError(t, client.CloseWrite()) })
	server.awaitChunks(3)
	client.do(client.Abort)
	client.until("its end", func() bool { return client.Stats().Sockets == 0 })

	got, err := server.receive(2 << 20)
	assert.Equal(t, "head", string(got))
	assert.ErrorIs(t, err, syscall.ECONNRESET, "and not the FIN that came after the run")
}

func TestAPayloadFarAboveTheBudgetIsStillRead(t *testing.T) {
	const budget = 3 << 20
	stack, _ := onCard(t, Stack{MaxPinned: budget}, shm.Profile{Memlock: 2 * budget})
	client, server := newPair(t, stack)
	client.transfer(server, noise(16<<20))
	assert.EqualValues(t, 16<<20, server.Stats().BulkBytes)
	assert.Zero(t, client.Stats().Copies+server.Stats().Copies)
}
