//go:build linux

package rdma

import (
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/shm"
)

func TestOnIWARPCloseWaitsUntilThePeerHasTheTail(t *testing.T) {
	stack, _ := onCard(t, Stack{}, shm.Profile{IWARP: true})
	client, server := newPair(t, stack)
	var closed *socket
	server.do(func() { // Its loop takes nothing meanwhile.
		client.say("last words")
		client.do(func() {
			closed = client.inner()
			client.Close()
		})
		client.until("the FIN's completion", func() bool { return closed.writer.sentFIN && closed.sends.completed(closed.writer.finNumber) })
		client.do(func() {
			closed.queue.upkeep()
			assert.Equal(t, working, closed.life.phase)
		})
	})
	got, err := server.receive(100)
	assert.Equal(t, "last words", string(got))
	assert.Equal(t, io.EOF, err)
	client.until("the confirmation", closed.dialect.confirmed)
}

// Each cycle borrows credits, and ends in a different way.
func TestBusySocketsThatCloseLeaveEveryCredit(t *testing.T) {
	for name, profile := range map[string]shm.Profile{
		"Reported":     {},
		"KnownMissing": {NoDrainEvent: true},
		"FoundMissing": {HidesDrainEvent: true},
		"SRQRefused":   {RefusesSRQ: true},
	} {
		t.Run(name, func(t *testing.T) {
			profile.MaxCQDepth = 512 // A few sockets could take all that is spare.
			stack, _ := onCard(t, Stack{ChunkSize: 1024}, profile)
			client, server := newNode(t, stack), newNode(t, stack)
			_, keeper := client.connect(server) // It keeps the queues, where a leak would collect.
			server.do(func() {
				assert.Equal(t, !profile.NoDrainEvent && !profile.RefusesSRQ, keeper.inner().receiver.shared())
			})
			for i := range 20 {
				near, far := client.connect(server)
				for far.window() < defaultMaxCredits {
					near.transfer(far, noise(64<<10))
				}
				assert.Equal(t, defaultMaxCredits-floorCredits, server.Stats().ExtraCredits)
				near.do([]func(){near.Close, near.Abort}[i%2])
				_ = far.failure()
				far.do(far.Abort)
				server.until("the queue pairs", func() bool { return server.Stats().Sockets+client.Stats().Sockets == 2 })
				assert.Zero(t, server.Stats().ExtraCredits)
			}
			server.do(func() {
				q := keeper.inner().queue
				assert.Len(t, q.worker.queues, 1)
				assert.Equal(t, q.spare.total, q.spare.free)
				assert.Equal(t, profile.NoDrainEvent || profile.HidesDrainEvent, q.device.noDrainEvent.Load())
			})
		})
	}
}

func TestOurOwnPauseDoesNotCutAClosedSocketsDelivery(t *testing.T) {
	client, _ := newPair(t, onSHM)
	client.send(client.buffer(noise(1 << 20)).AsBulk())
	client.do(func() {
		client.workers[client.loop].closing = true // That shortens its time to lastLinger.
		client.Close()
	})
	client.until("its timer", func() bool { return client.inner().life.timeout.Pending() })
	client.do(func() { time.Sleep(lastLinger + lastLinger/4) })
	client.do(func() {}) // A turn, in which the timer fires.
	client.do(func() { assert.Equal(t, working, client.inner().life.phase) })
	client.until("the end of its time", func() bool { return client.Stats().Sockets == 0 })
}
