//go:build linux

package rdma_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/counters"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
)

func TestEachDeviceHasItsCounters(t *testing.T) {
	m, err := msgr.New(rdma.Stack{Provider: rdma.SHM}, msgr.Config{Loops: 2})
	require.NoError(t, err)
	defer m.Close()
	network := rdma.Networks(m.Network())[0]
	assert.Empty(t, network.DeviceStats())

	addr, err := m.Listen("127.0.0.1:0")
	require.NoError(t, err)
	conn, err := m.ConnectNew(addr.String())
	require.NoError(t, err)
	require.NoError(t, conn.Ready(t.Context()))
	groups := counters.Read(m)
	require.NoError(t, m.Close())

	device := conn.Stats().Socket.Device
	total := network.Stats().Traffic
	assert.Positive(t, total.BytesReceived)
	assert.Equal(t, []rdma.DeviceStats{{Provider: rdma.SHM, Device: device, Traffic: total}}, network.DeviceStats())
	assert.Equal(t, []counters.Label{{Name: "network", Value: "0"}, {Name: "provider", Value: "shm"}, {Name: "device", Value: device}},
		groups[len(groups)-1].Labels)
}
