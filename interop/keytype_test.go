package interop

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/cephx"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

// startWithBothKeys starts a cluster that knows client.admin by an aes256k key, and
// client.old by an aes key.
func startWithBothKeys(t *testing.T, options ...string) *cluster {
	needCeph(t)
	if keyType(t) != cephx.KeyAES256K {
		t.Skip("skipped: aes256k came in Ceph 19.2.6 and 20.2.4")
	}
	c := newCluster(t, "127.0.0.1", "cephx", options...)
	caps := map[string]string{"mon": "allow *", "osd": "allow *"}
	old, err := cephx.NewKey(cephx.KeyAES)
	require.NoError(t, err)
	saveKeyring(t, c.path("keyring"), cephx.Keyring{
		"mon.":         {Key: newKey(t), Caps: caps},
		"client.admin": {Key: newKey(t), Caps: caps},
		"client.old":   {Key: old, Caps: caps},
	})
	c.startMonitor()
	return c
}

func TestClusterThatAllowsOnlyAES256K(t *testing.T) {
	c := startWithBothKeys(t, "auth_allowed_ciphers = aes256k")
	c.talkToMonitor(tcp.Stack{}, msgr.Config{})
	old := newMessenger(t, tcp.Stack{}, msgr.Config{Auth: []msgr.Auth{newCephx(t, "client.old", c.path("keyring"))}})
	require.ErrorIs(t, connect(t, old, c.monitor).Ready(patient(t)), syscall.EACCES)
}

// As after an upgrade, the services' own keys are still aes. So client.admin's
// ticket for the monitors is aes256k, and its ticket for the OSDs is aes.
func TestClusterThatMixesTypesOfKey(t *testing.T) {
	c := startWithBothKeys(t, "auth_allowed_ciphers = aes,aes256k", "auth_service_cipher = aes")
	monitor := c.talkToMonitor(tcp.Stack{}, msgr.Config{})
	osd := c.startPool(monitor).public
	for _, name := range []string{"client.admin", "client.old"} {
		auth := newCephx(t, name, c.path("keyring"))
		m := newMessenger(t, tcp.Stack{}, msgr.Config{Auth: []msgr.Auth{auth}})
		for range 2 { // The second is a renewal.
			stop, err := auth.KeepTickets(patient(t), m, c.monitor)
			require.NoError(t, err)
			stop()
		}
		c.writeAndReadBack(monitor, connect(t, m, osd), name)
	}
}
