package fleet_test

import (
	"net"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/msgrtest"
)

// hangUp listens at addr and closes each socket, as a proxy with no back end does.
func hangUp(t *testing.T, addr string) string {
	listener, err := net.Listen("tcp", addr)
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = conn.Close()
		}
	}()
	return listener.Addr().String()
}

func TestANameIsReachedPastAddressesThatDoNotAnswer(t *testing.T) {
	onEachStack(t, func(t *testing.T, stack msgr.Stack) {
		// The last refuses. No other test uses these addresses, so the port is free.
		port := portOf(start(t, stack, msgr.Config{}, "127.0.9.4:0").addr)
		hang(t, "127.0.9.1"+port)
		hangUp(t, "127.0.9.2"+port)
		name := names.add("127.0.9.1", "127.0.9.2", "127.0.9.3", "127.0.9.4")

		c := start(t, stack, msgr.Config{}).reach(name + port)
		assert.Equal(t, "127.0.9.4"+port, c.Stats().Socket.Remote.String())
	})
}

func TestANameWhoseAddressesAllRefuseIsRefused(t *testing.T) {
	onEachStack(t, func(t *testing.T, stack msgr.Stack) {
		port := portOf(hang(t, "127.0.8.1:0"))
		c := start(t, stack, msgr.Config{}).connect(names.add("127.0.8.2", "127.0.8.3") + port)
		assert.ErrorIs(t, c.Ready(patient(t)), syscall.ECONNREFUSED)
	})
}

func TestASessionReturnsToTheAddressThatHasIt(t *testing.T) {
	onEachStack(t, func(t *testing.T, stack msgr.Stack) {
		server := msgr.Config{Policy: msgr.StatefulServer}
		port := portOf(start(t, stack, server, "127.0.7.1:0").addr)
		other := start(t, stack, server, "127.0.7.2"+port)
		name, faulty := names.add("127.0.7.1"), msgrtest.NewFaulty(stack, msgrtest.Plan{})
		client := start(t, faulty, msgr.Config{Policy: msgr.LosslessClient})
		c := client.reach(name + port)

		names.set(name, "127.0.7.2", "127.0.7.1")
		faulty.Cut()
		client.await(msgr.EventInterrupted)
		require.NoError(t, call(patient(t), c))
		assert.Zero(t, other.Stats().CreatedConns)
	})
}
