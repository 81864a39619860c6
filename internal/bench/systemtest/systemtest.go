// Package systemtest checks that a system does the benchmark's work, all of it.
package systemtest

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
)

// Serve runs a server on loopback until the test ends, and returns its address.
func Serve(t *testing.T, system bench.System) string {
	t.Helper()
	server, err := system.NewServer()
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, server.Close()) })
	addr, err := server.Listen("127.0.0.1:0")
	require.NoError(t, err)
	return addr.String()
}

// Run puts each shape of load on the system, in each of the ways to dispatch.
func Run(t *testing.T, system bench.System, dispatches ...bench.Dispatch) {
	addr := Serve(t, system)
	for _, dispatch := range dispatches {
		for _, w := range []bench.Workload{
			{Size: 0, Count: 20, Verify: true},
			{Size: 64, Window: 64, Count: 1000},
			{Size: 4 * bench.KiB, Window: 8, Conns: 3, Count: 200, Verify: true},
			{Size: 256 * bench.KiB, Mixed: true, Window: 16, Count: 300, Verify: true},
			{Size: 4 * bench.MiB, Window: 2, Count: 3},
			{Size: 100, Window: 4, Rate: 1_000_000, Count: 200, Verify: true},
		} {
			w.Dispatch, w.Warmup = dispatch, time.Millisecond
			t.Run(fmt.Sprintf("%s %dx%d", dispatch, w.Size, w.Window), func(t *testing.T) {
				result, err := bench.Run(t.Context(), system, addr, w)
				require.NoError(t, err)
				assert.Equal(t, w.Count, result.Messages)
				assert.NotEmpty(t, result.System)
				assert.Positive(t, result.P50)
				assert.LessOrEqual(t, result.P50, result.P99)
			})
		}
	}
}
