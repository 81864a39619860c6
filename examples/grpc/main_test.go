package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv/softroce"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
)

func check(t *testing.T, provider rdma.Provider, addr, want string) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), rdma.Stack{Provider: provider}, addr, &out))
	require.Equal(t, want, out.String())
}

func TestOverSharedMemory(t *testing.T) {
	check(t, rdma.SHM, "127.0.0.1:0", "SERVING, over rdma on shm\n")
}

func TestGuestOverVerbs(t *testing.T) {
	device, _ := softroce.Devices(t)
	check(t, rdma.Verbs, device.AnyPort(), "SERVING, over rdma on verbs\n")
}
