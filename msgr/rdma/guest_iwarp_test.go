//go:build linux

package rdma_test

import (
	"net"
	"net/netip"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv/softroce"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
)

var byCM = rdma.Stack{Provider: rdma.Verbs, Setup: rdma.SetupCM}

// wildcard is a stack that listens on every address when it is asked for one.
type wildcard struct{ msgr.Stack }

type wildcardNetwork struct{ msgr.Network }

type wildcardListener struct {
	msgr.ServerSocket
	asked netip.Addr
}

func (w wildcard) Open(host msgr.Host) (msgr.Network, error) {
	network, err := w.Stack.Open(host)
	return wildcardNetwork{network}, err
}

func (w wildcardNetwork) Listen(addr string, accept func(msgr.ConnectedSocket)) (msgr.ServerSocket, error) {
	host, port, err := net.SplitHostPort(addr)
	if err != nil {
		return nil, err
	}
	listener, err := w.Network.Listen(":"+port, accept)
	return wildcardListener{listener, netip.MustParseAddr(host)}, err
}

func (w wildcardListener) Addr() netip.AddrPort {
	return netip.AddrPortFrom(w.asked, w.ServerSocket.Addr().Port())
}

// silentIWARPPeer returns a listener at which the kernel accepts the connection that iWARP runs
// on, and nobody answers. Close it before the stack, to end the dials to it. One to an address
// that drops packets would stay in the kernel for minutes, and keep the stack from closing.
func silentIWARPPeer(t *testing.T, device softroce.Device) net.Listener {
	silent, err := net.Listen("tcp", device.AnyPort())
	require.NoError(t, err)
	return silent
}

// A daemon is often started as root, gives that up, and listens on ":port".
func TestGuestConformanceOnIWARPAsADaemon(t *testing.T) {
	device := softroce.IWARP(t)
	if !testenv.InChild() {
		testenv.PassInChild(t)
		return
	}
	softroce.DropRoot(t)
	suite := conformance(device, byCM)
	suite.Server = wildcard{suite.Client}
	suite.Unanswered = func(t *testing.T) string {
		silent := silentIWARPPeer(t, device)
		t.Cleanup(func() { assert.NoError(t, silent.Close()) })
		return silent.Addr().String()
	}
	suite.Run(t)
}

func TestGuestRootIsDroppedAfterListeningOnIWARP(t *testing.T) {
	iwarp := softroce.IWARP(t)
	if !testenv.InChild() {
		testenv.PassInChild(t)
		return
	}
	roce, _ := softroce.Devices(t)
	tr := startTrafficAt(t, ":0", byCM, msgr.Config{Loops: 2}, 64, 300_000)
	softroce.DropRoot(t)
	for _, device := range []softroce.Device{iwarp, roce} {
		tr.addr = netip.AddrPortFrom(device.Addr, tr.addr.Port())
		tr.send(tr.connect(), 4)
	}
}

func TestGuestWildcardListenerTakesBothFamiliesOnIWARP(t *testing.T) {
	const v6Only = "/proc/sys/net/ipv6/bindv6only"
	iwarp := softroce.IWARP(t)
	roce, _ := softroce.Devices(t)
	for _, setting := range []string{"1", "0"} { // The last is the default.
		t.Run("bindv6only="+setting, func(t *testing.T) {
			require.NoError(t, os.WriteFile(v6Only, []byte(setting), 0))
			tr := startTrafficAt(t, ":0", byCM, msgr.Config{}, 64, 300_000)
			for host, device := range map[netip.Addr]string{iwarp.Addr: iwarp.Name, softroce.IWARPAddr6: iwarp.Name, roce.Addr: roce.Name} {
				tr.addr = netip.AddrPortFrom(host, tr.addr.Port())
				conn := tr.connect()
				tr.send(conn, 2)
				assert.Equal(t, device, conn.Stats().Socket.Device)
			}
		})
	}
}
