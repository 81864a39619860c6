//go:build linux

package rdma

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/shm"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

func TestASteadyStreamThroughWindowsRegistersNothing(t *testing.T) {
	const messages = 6
	stack, _ := onCard(t, Stack{}, shm.Profile{Memlock: 64 << 20})
	from, to := newPlainNode(t, stack), newPlainNode(t, stack)
	from.budget.memlock, to.budget.memlock = unlimited, unlimited
	client, server := from.connect(to)
	data := noise(4 << 20)
	payload := client.buffer(data).AsBulk()
	defer payload.Release()
	var warm uint64
	for i := range 2 + messages {
		if i == 2 {
			warm = client.Stats().RegistrationsMade // The two ends have one card.
		}
		client.send(payload.Share())
		server.expect(data)
	}
	assert.Positive(t, warm)
	assert.Equal(t, warm, client.Stats().RegistrationsMade)
	assert.EqualValues(t, 2+messages, client.Stats().WindowBinds)
	assert.Zero(t, client.Stats().Copies+server.Stats().Copies)
}

func TestRunsOutnumberWindows(t *testing.T) {
	const runs, size = 100, 2 << 10
	for name, c := range map[string]struct {
		Stack
		profile shm.Profile
		binds   uint64
	}{
		"ShallowQueue": {Stack: Stack{MaxCredits: leastSendDepth}, binds: runs},
		"DeepQueue":    {Stack: Stack{MaxCredits: 200}, binds: runs},
		"SwitchedOff":  {Stack: Stack{NoMemoryWindows: true}},
		"OnlyClaimed":  {profile: shm.Profile{RefusesWindows: true}},
	} {
		t.Run(name, func(t *testing.T) {
			c.BulkThreshold = size
			stack, _ := onCard(t, c.Stack, c.profile)
			client, server := newPair(t, stack)
			data := noise(runs * (size + 1))
			for rest := data; len(rest) > 0; rest = rest[size+1:] {
				client.send(client.buffer(rest[:size]).AsBulk(), client.buffer(rest[size:size+1]))
			}
			server.expect(data)
			assert.EqualValues(t, runs, client.Stats().RunsSent)
			assert.Equal(t, c.binds, client.Stats().WindowBinds)
		})
	}
}

func TestOnlyWhatIsBeingSentCanBeRead(t *testing.T) {
	const size = 300 << 10
	for _, windows := range []bool{true, false} {
		for _, withdrawn := range []bool{true, false} {
			stack, _ := onCard(t, Stack{}, shm.Profile{NoWindows: !windows})
			client, server := newPair(t, stack)
			data := noise(size + 1)
			whole := client.buffer(data)
			client.send(whole.Share().Slice(0, size).AsBulk())
			server.awaitChunks(1)
			var offered run
			server.do(func() { offered = server.inner().inbox.completed.At(0).run })

			// The server asks for the run again, or for the byte that follows it.
			if withdrawn {
				server.expect(data[:size])
				client.until("the key", func() bool {
					x := &client.inner().exposer
					return x.offered.Len()+x.withdrawing == 0
				})
				server.do(func() { server.inner().inbox.arrived(chunkpool.Buf{}, offered) })
			} else {
				server.do(func() { server.inner().inbox.completed.At(0).run.length++ })
			}
			got, err := server.receive(size + 1)
			require.ErrorContains(t, err, verbs.RemoteAccessError.String())
			assert.Less(t, len(got), size)
			whole.Release()
		}
	}
}

func TestRelaxedOrderingIsAskedForUnlessSwitchedOff(t *testing.T) {
	for _, off := range []bool{false, true} {
		// On iWARP regions, runs and targets are each registered in their own way.
		stack, card := onCard(t, Stack{NoRelaxedOrdering: off}, shm.Profile{IWARP: true, NoWindows: true})
		client, server := newPair(t, stack)
		client.transfer(server, noise(300<<10))
		require.Len(t, card.Accesses(), 3)
		for _, access := range card.Accesses() {
			assert.Equal(t, off, access&verbs.RelaxedOrdering == 0)
		}
	}
}

func TestREADsKeepToTheAgreedDepth(t *testing.T) {
	shallow, _ := onCard(t, Stack{}, shm.Profile{MaxReads: 1})
	client, server := newNode(t, shallow).connect(newNode(t, rigged{card: &shm.Provider{}}))
	client.send(client.buffer(noise(4 * readSize)).AsBulk())
	server.awaitChunks(1)
	dst := server.buffer(make([]byte, 4*readSize))
	defer dst.Release()
	server.do(func() {
		_, _ = server.ReadBulk(dst)
		assert.Equal(t, 1, server.inner().fetcher.reads.Len())
	})
}

func TestWithoutWindowsARunIsRegisteredOnlyMeanwhile(t *testing.T) {
	stack, _ := onCard(t, Stack{}, shm.Profile{Memlock: 64 << 20, NoWindows: true})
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
