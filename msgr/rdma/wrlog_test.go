//go:build linux

package rdma

import (
	"testing"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/shm"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/wrlog"
	"github.com/asyncmsgr/asyncmsgr/msgr/stacktest"
)

// ping has a messenger on shared memory exchange keepalives with another.
func ping(t *testing.T, stack Stack, logger zerolog.Logger, count int) *msgr.Messenger {
	stack.Provider = SHM
	var ends [2]*msgr.Messenger
	for i := range ends {
		var err error
		ends[i], err = msgr.New(stack, msgr.Config{Logger: logger})
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, ends[i].Close()) })
	}
	addr, err := ends[1].Listen("127.0.0.1:0")
	require.NoError(t, err)
	conn, err := ends[0].Connect(addr.String())
	require.NoError(t, err)
	for range count {
		_, err := conn.Ping(t.Context())
		require.NoError(t, err)
	}
	return ends[0]
}

func TestWorkRequestLog(t *testing.T) {
	m := ping(t, Stack{WorkRequestLog: true, WorkRequestLogOrder: 7}, zerolog.Nop(), 200)
	dumps := wrlog.Read(m.Network())
	require.Len(t, dumps, 1)
	dump := dumps[0]
	assert.Equal(t, "shm", dump.Provider)
	assert.Equal(t, wrlog.ClockNone, dump.Clock)
	require.Len(t, dump.Entries, 128)

	var lastReceive uint64
	unsignalled := 0
	for i, e := range dump.Entries {
		assert.LessOrEqual(t, e.Posted, e.Polled)
		assert.GreaterOrEqual(t, e.Polled, dump.Entries[max(i-1, 0)].Polled)
		if e.Opcode == wrlog.OpRecv {
			assert.True(t, lastReceive == 0 || e.ID == lastReceive+1, "receive %d follows %d", e.ID, lastReceive)
			lastReceive = e.ID
		}
		if e.Unsignalled {
			unsignalled++
		}
	}
	assert.Positive(t, unsignalled)
	assert.GreaterOrEqual(t, lastReceive, uint64(200), "the newest entry is there")

	wrlog.Clear(m.Network())
	for _, e := range wrlog.Read(m.Network())[0].Entries {
		assert.Greater(t, e.Seq, dump.Entries[127].Seq)
	}
}

func TestWorkRequestLogSizes(t *testing.T) {
	assert.Empty(t, wrlog.Read(ping(t, Stack{}, zerolog.Nop(), 1).Network()))
	assert.Equal(t, 4096, wrlog.Read(ping(t, Stack{WorkRequestLog: true}, zerolog.Nop(), 1).Network())[0].Capacity)

	var log testenv.Log
	assert.Empty(t, wrlog.Read(ping(t, Stack{WorkRequestLog: true, WorkRequestLogOrder: 50}, zerolog.New(&log), 1).Network()))
	assert.Contains(t, log.String(), "cannot allocate the work request log")
}

func TestConformanceWithTheLogOn(t *testing.T) {
	stack, _ := onCard(t, Stack{WorkRequestLog: true, BulkThreshold: 16 << 10}, shm.Profile{})
	stacktest.Suite{Client: stack, Small: true}.Run(t)
}
