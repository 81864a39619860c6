//go:build linux

package rdma

import (
	"bytes"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/shm"
)

func TestPastTheBudgetDataIsCopied(t *testing.T) {
	// There is room for the bounce buffer and for one region of receive buffers.
	const budget = 2 * bounceSize
	for name, c := range map[string]struct {
		Stack
		memlock int
	}{"Ours": {Stack{MaxPinned: budget}, 64 << 20}, "TheKernels": {Stack{}, budget}} {
		t.Run(name, func(t *testing.T) {
			from, _ := onCard(t, c.Stack, shm.Profile{Memlock: c.memlock})
			to, _ := onCard(t, c.Stack, shm.Profile{Memlock: c.memlock})
			client, server := newNode(t, from).connect(newNode(t, to))
			data := noise(1 << 20)
			client.send(client.buffer(data).AsBulk())

			// A reader that keeps all that it is lent must not use up the buffers.
			var hoard chunkpool.List
			defer hoard.Reset()
			server.until("all the data", func() bool {
				_ = server.ReadInto(&hoard)
				return hoard.Len() == len(data)
			})
			got := make([]byte, len(data))
			hoard.Peek(got)
			assert.True(t, bytes.Equal(data, got))
			assert.Positive(t, client.Stats().CopiedBytes)
			assert.Positive(t, server.Stats().CopiedBytes)
			assert.LessOrEqual(t, max(client.Stats().PinnedBytes, server.Stats().PinnedBytes), budget)
		})
	}
}

func TestARefusedRegistrationGivesLimitNeedAndCure(t *testing.T) {
	roomy, _ := onCard(t, Stack{}, shm.Profile{})
	server := newNode(t, roomy)

	stack, _ := onCard(t, Stack{}, shm.Profile{Memlock: 64 << 20})
	client := newNode(t, stack)
	client.budget.memlock = 64 << 10
	err := client.failToDial(server.addr)
	assert.ErrorIs(t, err, syscall.ENOMEM)
	assert.ErrorContains(t, err, "cannot pin 256 KiB more: the memlock limit is 64 KiB, and this process needs at least 342 KiB; raise it with 'ulimit -l'")

	stack, _ = onCard(t, Stack{MaxPinned: bounceSize}, shm.Profile{Memlock: 64 << 20})
	assert.ErrorContains(t, server.failToDial(newNode(t, stack).addr), "the peer refuses: get a receive buffer: cannot pin 256 KiB more: 256 KiB is pinned, and Stack.MaxPinned is 256 KiB")
}

func TestRingsThatDoNotFitAreBlamedOnTheMemlockLimit(t *testing.T) {
	stack, _ := onCard(t, Stack{}, shm.Profile{Memlock: 16 << 10, RingBytes: 32 << 10})
	client := newNode(t, stack)
	client.budget.memlock = 16 << 10
	err := client.failToDial(newNode(t, onSHM).addr)
	assert.ErrorIs(t, err, syscall.ENOMEM)
	assert.ErrorContains(t, err, "its rings count against the memlock limit, which is 16 KiB; raise it with 'ulimit -l'")
}

func TestATrimmedRegionIsDeregistered(t *testing.T) {
	client, server := newPair(t, Stack{Provider: SHM, BulkThreshold: -1})
	client.transfer(server, noise(1<<20))
	before := client.Stats().Registrations
	client.until("the region", func() bool {
		client.host.Pool.Trim()
		return client.Stats().Registrations < before
	})
	client.transfer(server, noise(1<<20))
}

func TestPinnedMemoryIsCountedInTheHostsPages(t *testing.T) {
	assert.Equal(t, 8<<10, pagesOfSize(4095, 2, 4<<10))
	assert.Equal(t, 64<<10, pagesOfSize(4095, 2, 64<<10))
	assert.Equal(t, 128<<10, pagesOfSize(60<<10, 8<<10, 64<<10))
}
