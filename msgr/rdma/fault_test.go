//go:build linux

package rdma

import (
	"io"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/shm"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

func TestAFaultEndsItsSocketsAndFreesAll(t *testing.T) {
	for want, event := range map[string]func(*socket) verbs.Event{
		"port 1 of shm is down": func(*socket) verbs.Event { return verbs.Event{Kind: verbs.PortDown, Port: 1} },
		"has failed or been removed": func(*socket) verbs.Event {
			return verbs.Event{Kind: verbs.DeviceFailed}
		},
		"the queue pair has failed: fatal": func(s *socket) verbs.Event {
			return verbs.Event{Kind: verbs.QPFailed, QP: s.number, Cause: "fatal"}
		},
		"the completion queue has failed: overrun": func(s *socket) verbs.Event {
			return verbs.Event{Kind: verbs.QueueFailed, Queue: s.queue.id, Cause: "overrun"}
		},
	} {
		t.Run(want, func(t *testing.T) {
			faulty, card := onCard(t, Stack{}, shm.Profile{NoPostsAfterError: true})
			sound, _ := onCard(t, Stack{}, shm.Profile{})
			client, server := newNode(t, faulty).connect(newNode(t, sound))
			client.send(client.buffer(noise(1 << 20)).AsBulk())
			server.awaitChunks(1)

			client.do(func() { card.Raise(event(client.inner())) })
			assert.ErrorContains(t, client.failure(), want)
			// Nobody has closed either socket.
			for _, p := range []*probe{client, server} {
				p.until("its queue pair", func() bool { return p.Stats().Sockets == 0 })
				assert.EqualValues(t, 1, p.Stats().Faults)
			}
			assert.ErrorIs(t, server.failure(), syscall.ECONNRESET)
			client.until("its chunks", func() bool { return client.host.Pool.Stats().InUseChunks == 0 })

			card.Plug()
			client, server = client.connect(server.node)
			client.transfer(server, noise(1<<20))
		})
	}
}

func TestAFaultSparesOtherSockets(t *testing.T) {
	faulty, card := onCard(t, Stack{}, shm.Profile{})
	client, server := newNode(t, faulty), newNode(t, rigged{card: &shm.Provider{}})
	doomed, _ := client.connect(server)
	near, far := client.connect(server)
	client.do(func() {
		card.Raise(verbs.Event{Kind: verbs.PortDown, Port: 2})
		card.Raise(verbs.Event{Kind: verbs.QueueFailed, Queue: near.inner().queue.id + 1})
		card.Raise(verbs.Event{Kind: verbs.QPFailed, QP: doomed.inner().number})
	})
	_ = doomed.failure()
	far.transfer(near, noise(100<<10))
	client.checkAccounts()
}

func TestARemovedDeviceIsClosedAtOnce(t *testing.T) {
	stack, card := onCard(t, Stack{}, shm.Profile{})
	client, server := newPair(t, stack)
	client.say("unread")
	server.awaitChunks(1)
	card.Raise(verbs.Event{Kind: verbs.DeviceFailed})
	server.until("the devices", func() bool { return card.Census() == shm.Census{} })
	server.expect([]byte("unread"))
	assert.ErrorIs(t, client.failToDial(server.addr), verbs.ErrNoDevice)
}

func TestAPeerThatBreaksTheRulesLosesOnlyItsSocket(t *testing.T) {
	bytes := []byte{byte(kindBytes), 0, 0, 0, 0, 0, 0, 0, 'x'}
	encode := func(h header) []byte {
		b := make([]byte, h.kind.headerSize())
		h.put(b)
		return b
	}
	for want, sends := range map[string][][]byte{
		"has no header":           {{1, 2, 3}},
		"unknown kind 9":          {encode(header{kind: 9})},
		"cannot have 8 bytes":     {encode(header{kind: kindBytes})},
		"an empty run":            {encode(header{kind: kindRun})},
		"without a credit":        {bytes, bytes, bytes},
		"more credits than there": {encode(header{kind: kindNews, control: 9})},
		"more runs than we":       {encode(header{kind: kindNews, runsDone: 1})},
		"more after its FIN":      {encode(header{kind: kindFIN}), bytes},
		"memory is not exposed":   {encode(header{kind: kindRun, run: run{verbs.Remote{Key: 1 << 20}, 100}})},
	} {
		t.Run(want, func(t *testing.T) {
			client, server := newNode(t, onSHM), newNode(t, onSHM)
			rogue, victim := client.connect(server)
			near, far := client.connect(server)
			client.do(func() {
				s := rogue.inner()
				for _, send := range sends {
					s.sends.unretired.Add()
					_, err := s.qp.PostSends([]verbs.Send{{ID: requestID(sendRequest, s.sends.posted()), Inline: send}})
					assert.NoError(t, err)
				}
			})
			if want != "memory is not exposed" { // That one shows only to a reader.
				server.until("the fault", func() bool { return victim.inner().life.phase == gone })
			}
			if err := victim.failure(); err != io.EOF { //nolint:errorlint // It is never wrapped.
				assert.ErrorContains(t, err, want)
			}
			server.do(func() { assert.ErrorContains(t, victim.Write(&victim.unsent), want) })
			near.transfer(far, noise(100<<10))
			server.checkAccounts()
		})
	}
}
