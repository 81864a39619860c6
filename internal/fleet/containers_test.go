package fleet_test

import (
	"fmt"
	"net/netip"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv/authtest"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

// privateAddr is where Docker puts the first container of every host.
const privateAddr = "172.17.0.2:6800"

func TestContainersOnTheSamePrivateAddressBothWork(t *testing.T) {
	if !inNamespace(t) {
		return
	}
	if role() != "host" {
		beContainer(t)
		return
	}
	server := start(t, tcp.Stack{}, msgr.Config{Policy: msgr.StatefulServer}, "0.0.0.0:6800")
	ip(t, "address add 10.0.0.1/32 dev lo")
	var containers []*process
	for i := range 4 {
		p := spawn(t, []string{"lossy", "lossless"}[i/2], syscall.CLONE_NEWNET)
		ip(t, fmt.Sprintf("link add name host%d type veth peer name eth0 netns %d", i, p.Process.Pid),
			fmt.Sprintf("address add 10.1.%d.1/24 dev host%d", i, i), fmt.Sprintf("link set host%d up", i))
		p.tell(fmt.Sprint("10.1.", i))
		containers = append(containers, p)
	}
	for range 3 {
		for _, p := range containers {
			p.tell("call")
			require.Equal(t, "<nil>", p.hear())
		}
	}
	assert.EqualValues(t, len(containers), server.Stats().CreatedConns)
	assert.Empty(t, server.warnings.String())
}

func beContainer(t *testing.T) {
	subnet := listen(t)
	ip(t, "address add 172.17.0.2/32 dev lo", "address add "+subnet+".2/24 dev eth0", "link set eth0 up", "route add default via "+subnet+".1")
	policy := map[string]msgr.Policy{"lossy": msgr.LossyClient, "lossless": msgr.LosslessClient}[role()]
	c := start(t, tcp.Stack{}, msgr.Config{Policy: policy}, privateAddr).connect("10.0.0.1:6800")
	for listen(t) == "call" {
		say(call(patient(t), c))
	}
}

func TestLossyClientsOfOneAddressAndOneHostBothWork(t *testing.T) {
	onEachStack(t, func(t *testing.T, stack msgr.Stack) {
		server := start(t, stack, msgr.Config{}, anyPort)
		behindNAT := msgr.Config{Advertise: netip.MustParseAddrPort(privateAddr)}
		first := start(t, stack, behindNAT, anyPort).reach(server.addr)
		start(t, stack, behindNAT, anyPort).reach(server.addr)
		assert.NoError(t, call(patient(t), first))
	})
}

// The second looks just like the first one's successor, until the first returns.
func TestLosslessClientsOfOneAddressAndOneHostPartAfterOneReset(t *testing.T) {
	onEachStack(t, func(t *testing.T, stack msgr.Stack) {
		server := start(t, stack, msgr.Config{Policy: msgr.StatefulServer}, anyPort)
		behindNAT := msgr.Config{Policy: msgr.LosslessClient, Advertise: netip.MustParseAddrPort(privateAddr)}
		first, second := start(t, stack, behindNAT, anyPort), start(t, stack, behindNAT, anyPort)
		first.reach(server.addr)
		second.reach(server.addr)
		first.await(msgr.EventRemoteReset)
		first.reach(server.addr)
		second.reach(server.addr)
		assert.EqualValues(t, 1, first.Stats().RemoteResets)
		assert.Zero(t, second.Stats().RemoteResets)
	})
}

func shareOneConn(t *testing.T, stack msgr.Stack, hostA, hostB string) {
	ca := authtest.NewAuthority(t)
	a := start(t, stack, msgr.Config{Policy: msgr.LosslessPeer, Auth: certified(t, ca, "a")}, hostA+":0")
	b := start(t, stack, msgr.Config{Policy: msgr.LosslessPeer, Auth: certified(t, ca, "b")}, hostB+":0")
	a.reach(b.addr)
	b.reach(a.addr)
	assert.EqualValues(t, 1, a.Stats().CreatedConns)
	assert.EqualValues(t, 1, b.Stats().CreatedConns)
}

func TestVerifiedPeersOnSecondaryAddressesShareOneConn(t *testing.T) {
	onEachStack(t, func(t *testing.T, stack msgr.Stack) { shareOneConn(t, stack, "127.0.0.2", "127.0.0.3") })
}

func TestADialComesFromTheListenersAddressOnlyWithinItsSubnet(t *testing.T) {
	if !inNamespace(t) {
		return
	}
	ip(t, "link add name eth0 type veth peer name eth1", "link set eth0 up", "link set eth1 up",
		"address add 10.0.0.1/24 dev eth0", "address add 10.0.0.2/24 dev eth0", "address add 10.0.0.3/24 dev eth0", "address add 10.9.0.1/24 dev eth1")
	shareOneConn(t, tcp.Stack{}, "10.0.0.2", "10.0.0.3")

	ca := authtest.NewAuthority(t)
	monitor := start(t, tcp.Stack{}, msgr.Config{Auth: certified(t, ca, "mon")}, "10.9.0.1:0")
	c := start(t, tcp.Stack{}, msgr.Config{Auth: certified(t, ca, "osd")}, "10.0.0.2:0").reach(monitor.addr)
	assert.Equal(t, "10.9.0.1", c.Stats().Socket.Local.Addr().String(), "the monitor may have no route to the other network")
}
