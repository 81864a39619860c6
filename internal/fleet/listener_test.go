package fleet_test

import (
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

func dialRaw(t *testing.T, addr string) *net.TCPConn {
	conn, err := net.Dial("tcp", addr)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn.(*net.TCPConn)
}

func TestAReadinessProbeIsCountedInSilence(t *testing.T) {
	onEachStack(t, func(t *testing.T, stack msgr.Stack) {
		server := start(t, stack, msgr.Config{}, anyPort)
		require.NoError(t, dialRaw(t, server.addr).Close())
		abrupt := dialRaw(t, server.addr)
		require.NoError(t, abrupt.SetLinger(0))
		require.NoError(t, abrupt.Close())

		eventually(t, "both are counted", func() bool { return server.Stats().Probes == 2 })
		assert.Zero(t, server.Stats().Rejected)
		assert.Empty(t, server.warnings.String())
	})
}

// Not in parallel, since each has thousands of descriptors.
func TestThousandsOfSilentSocketsKeepNoClientOut(t *testing.T) {
	for name, stack := range stacks {
		t.Run(name, func(t *testing.T) {
			server := start(t, stack, msgr.Config{}, anyPort)
			for range 3000 {
				dialRaw(t, server.addr)
			}
			start(t, stack, msgr.Config{}).reach(server.addr)
		})
	}
}
