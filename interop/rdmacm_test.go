package interop

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
)

// cephCM are the options with which Ceph sets up by rdma_cm, on RoCE too.
var cephCM = []string{"ms_async_rdma_cm=true", "ms_async_rdma_type=iwarp"}

var verbsCM = rdma.Stack{Provider: rdma.Verbs, Setup: rdma.SetupCM}

func TestGuestMonitorByCM(t *testing.T) {
	testenv.NeedFull(t)
	host, options := cephRDMA(t)
	c := newCluster(t, host, "cephx", append(options, cephCM...)...)
	c.startMonitor()
	conn := c.talkToMonitor(verbsCM, msgr.Config{})
	require.Equal(t, string(rdma.Verbs), conn.Stats().Socket.Provider)
}

func TestGuestCephPingByCM(t *testing.T) {
	host, options := cephRDMA(t)
	keyring := writeKeyring(t)
	args := servePing(t, verbsCM, host, msgr.Config{Auth: []msgr.Auth{newCephx(t, "mon.", keyring)}})
	args = append(args, "--keyring", keyring)
	for _, option := range append(options, cephCM...) {
		args = append(args, "--"+option)
	}
	require.JSONEq(t, `{"identity": "client.admin", "secure": true}`, string(run(t, "ceph", args...)))
}
