//go:build linux

package rdma

import (
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/played"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/shm"
)

// holdUp makes the card's next call of the given name wait until release.
func holdUp(t *testing.T, card *played.Card, name played.Call) (reached <-chan struct{}, release func()) {
	arrived, released := make(chan struct{}), make(chan struct{})
	var taken atomic.Bool
	card.Before(func(call played.Call) {
		if call == name && taken.CompareAndSwap(false, true) {
			close(arrived)
			<-released
		}
	})
	release = sync.OnceFunc(func() { close(released) })
	t.Cleanup(release)
	return arrived, release
}

func TestACallThatWaitsHoldsUpNoOtherSocket(t *testing.T) {
	for _, name := range []played.Call{"Provider.Find", "CQ.CreateQP", "QP.Connect", "QP.Fail", "QP.Close"} {
		t.Run(string(name), func(t *testing.T) {
			stack, card := onCard(t, Stack{}, shm.Profile{})
			client, server := newNode(t, stack), newNode(t, rigged{card: &shm.Provider{}})
			near, far := client.connect(server)
			client.until("the queue pair that was made for Ceph", func() bool { return client.Stats().Sockets == 1 })

			reached, release := holdUp(t, card, name)
			stuck := client.dial(msgr.DialTarget{Addr: newNode(t, rigged{card: &shm.Provider{}}).addr})
			t.Cleanup(release) // Before any node closes.
			testenv.Receive(t, reached)

			near.transfer(far, noise(1<<20))
			late, lateFar := client.connect(server)
			late.do(late.Close)
			_ = lateFar.failure()

			release()
			require.NoError(t, testenv.Receive(t, stuck.outcome))
		})
	}
}

func TestADialCanBeAbandonedDuringAnyCall(t *testing.T) {
	for _, name := range []played.Call{"Provider.Open", "Device.CreateCQ", "CQ.CreateQP", "Device.Register", "QP.Connect"} {
		t.Run(string(name), func(t *testing.T) {
			stack, card := onCard(t, Stack{}, shm.Profile{})
			client, server := newNode(t, stack), newNode(t, rigged{card: &shm.Provider{}})
			other := newNode(t, rigged{card: &shm.Provider{}})
			reached, release := holdUp(t, card, name)
			abandoned := client.dial(msgr.DialTarget{Addr: other.addr})
			testenv.Receive(t, reached)
			client.do(abandoned.Close)
			release()

			near, far := client.connect(server)
			near.transfer(far, noise(100))
			assert.Empty(t, abandoned.outcome)
		})
	}
}

func TestASocketCanBeAbortedDuringAnyCallForARun(t *testing.T) {
	for name, profile := range map[played.Call]shm.Profile{
		"QP.NewWindow":      {},
		"QP.Expose":         {NoWindows: true},
		"QP.Revoke":         {NoWindows: true},
		"Device.Register":   {NoWindows: true, IWARP: true},
		"Device.Deregister": {NoWindows: true, IWARP: true},
	} {
		t.Run(string(name), func(t *testing.T) {
			stack, card := onCard(t, Stack{}, profile)
			client, server := newPair(t, stack)
			reached, release := holdUp(t, card, name)
			client.send(client.buffer(noise(readSize)).AsBulk())
			dst := server.buffer(make([]byte, readSize))
			defer dst.Release()
			server.until("the call", func() bool {
				_, _ = server.ReadBulk(dst)
				select {
				case <-reached:
					return true
				default:
					return false
				}
			})
			client.do(client.Abort)
			server.do(server.Abort)
			release()
			server.until("the queue pairs", func() bool { return card.Census().QueuePairs+card.Census().Windows == 0 })
		})
	}
}

func TestOnIWARPAReaderGetsNoBytesThatThePeerCouldStillWrite(t *testing.T) {
	stack, card := onCard(t, Stack{}, shm.Profile{IWARP: true})
	client, server := newPair(t, stack)
	reached, release := holdUp(t, card, "Device.Deregister")
	data := noise(readSize)
	client.send(client.buffer(data).AsBulk())
	dst := server.buffer(make([]byte, readSize))
	defer dst.Release()
	server.until("the READ", func() bool {
		filled, _ := server.ReadBulk(dst)
		assert.Zero(t, filled)
		return server.inner().fetcher.deregistering == 1
	})
	testenv.Receive(t, reached)
	release()
	server.until("the bytes", func() bool {
		_, err := server.ReadBulk(dst)
		return err == nil
	})
	assert.Equal(t, data, dst.Bytes())
}

func TestCloseDoesNotWaitForEverForTheKernel(t *testing.T) {
	control := newControlCalls()
	started, release := make(chan struct{}), make(chan struct{})
	(&sequence{control: control}).add(forPeer, func() {
		close(started)
		<-release
	}, nil)
	testenv.Receive(t, started)
	assert.ErrorIs(t, control.awaitUnlessStuck(nil, 10*time.Millisecond), os.ErrDeadlineExceeded)
	close(release)
	control.goroutines.Wait()
}
