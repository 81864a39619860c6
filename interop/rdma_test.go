package interop

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv/softroce"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
)

// cephRDMA returns the guest's address, and options that put Ceph on its device
// with buffers that fit in the guest.
func cephRDMA(t *testing.T) (host string, options []string) {
	device, _ := softroce.Devices(t)
	needPrograms(t, "ceph", "ceph-mon")
	return device.Addr.String(), []string{
		"ms_type=async+rdma", "ms_async_op_threads=1",
		"ms_async_rdma_device_name=" + device.Name, "ms_async_rdma_gid_idx=1",
		"ms_async_rdma_receive_buffers=512", "ms_async_rdma_receive_queue_len=256", "ms_async_rdma_send_buffers=128",
	}
}

var verbs = rdma.Stack{Provider: rdma.Verbs}

func TestGuestMonitorOverRDMA(t *testing.T) {
	host, options := cephRDMA(t)
	c := newCluster(t, host, "cephx", append(options, "mon_config_key_max_entry_size=1048576")...)
	c.startMonitor()
	for _, mode := range []msgr.Mode{msgr.ModeCRC, msgr.ModeSecure} {
		conn := c.talkToMonitor(verbs, msgr.Config{Mode: mode})
		require.Equal(t, string(rdma.Verbs), conn.Stats().Socket.Provider)

		// This fills several of Ceph's buffers, each way.
		value := strings.Repeat(fmt.Sprint("mode ", mode, "."), 60_000)
		c.mustCommand(conn, fmt.Sprintf(`{"prefix": "config-key set", "key": "large", "val": %q}`, value))
		require.True(t, bytes.Equal([]byte(value), c.mustCommand(conn, `{"prefix": "config-key get", "key": "large"}`)))
	}
	ping := run(t, "msgrctl", "ping", c.monitor, "--stack", "rdma", "--keyring", c.path("keyring"), "-c1", "--timeout", "1m")
	require.Contains(t, string(ping), "rdma, verbs")
}

func TestGuestCephPingReachesOurRDMAServer(t *testing.T) {
	host, options := cephRDMA(t)
	keyring := writeKeyring(t)
	args := servePing(t, verbs, host, msgr.Config{Auth: []msgr.Auth{newCephx(t, "mon.", keyring)}})
	for _, option := range options {
		args = append(args, "--"+option)
	}
	require.JSONEq(t, `{"identity": "client.admin", "secure": true}`, string(run(t, "ceph", append(args, "--keyring", keyring)...)))
}
