package bench_test

import (
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/internal/bench"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/systemtest"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/internal/testproxy"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

func TestMessenger(t *testing.T) {
	for name, system := range map[string]bench.Messenger{
		"default":               {Stack: tcp.Stack{}},
		"lossless plain queued": {Stack: tcp.Stack{}, Lossless: true, PlainBuffers: true, Queued: true},
	} {
		t.Run(name, func(t *testing.T) {
			testenv.NoLeaks(t)
			systemtest.Run(t, system, bench.Fast, bench.Queued, bench.Call)
		})
	}
}

// With so little room for all conns together, a conn is often refused a send
// while it has nothing in flight.
func TestWindowWiderThanTheSendQueue(t *testing.T) {
	testenv.NoLeaks(t)
	addr := systemtest.Serve(t, bench.Messenger{Stack: tcp.Stack{}})
	client := bench.Messenger{Stack: tcp.Stack{}, Config: msgr.Config{Send: msgr.Throttle{Messages: 2}}}
	for _, dispatch := range []bench.Dispatch{bench.Fast, bench.Queued} {
		result, err := bench.Run(t.Context(), client, addr, bench.Workload{
			Size: 100, Window: 500, Conns: 8, Count: 2000, Dispatch: dispatch, Verify: true, Warmup: -1,
		})
		require.NoError(t, err)
		assert.EqualValues(t, 2000, result.Messages)
	}
}

func TestDelayIsInTheLatency(t *testing.T) {
	system := bench.Messenger{Stack: tcp.Stack{}, Delay: 20 * time.Millisecond}
	result, err := bench.Run(t.Context(), system, systemtest.Serve(t, system), bench.Workload{Count: 3, Warmup: -1})
	require.NoError(t, err)
	assert.Greater(t, result.P50, 19_900.0)
}

func TestNoServerFailsEvenALosslessRun(t *testing.T) {
	testenv.NoLeaks(t)
	proxy := testproxy.Start(t, systemtest.Serve(t, bench.NetConn{}), testproxy.Config{})
	proxy.Close()
	for _, lossless := range []bool{false, true} {
		for _, dispatch := range []bench.Dispatch{bench.Fast, bench.Call} {
			system := bench.Messenger{Stack: tcp.Stack{}, Lossless: lossless}
			_, err := bench.Run(t.Context(), system, proxy.Addr().String(), bench.Workload{Dispatch: dispatch})
			assert.ErrorIs(t, err, syscall.ECONNREFUSED)
		}
	}
}

func TestFastDispatchAllocatesNothing(t *testing.T) {
	if testenv.Race() {
		t.Skip("the race detector allocates")
	}
	system := bench.Messenger{Stack: tcp.Stack{}}
	result, err := bench.Run(t.Context(), system, systemtest.Serve(t, system), bench.Workload{Size: 64, Window: 64, Count: 200_000})
	require.NoError(t, err)
	assert.Less(t, result.AllocsPerMsg, 0.02)
}

func TestLeakedChunkFailsClose(t *testing.T) {
	var leaked chunkpool.Buf
	server, err := bench.Messenger{Stack: tcp.Stack{}, Attach: func(m *msgr.Messenger) (_ func() error, err error) {
		leaked, err = m.Pool().Get(1)
		return func() error { return nil }, err
	}}.NewServer()
	require.NoError(t, err)
	defer leaked.Release()
	assert.ErrorIs(t, server.Close(), chunkpool.ErrLeaked)
}
