package fleet_test

import (
	"crypto/x509"
	"net"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv/authtest"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/msgrtest"
	"github.com/asyncmsgr/asyncmsgr/msgr/mtls"
	"github.com/asyncmsgr/asyncmsgr/msgr/peers"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

// hangUp listens at addr and closes each socket, as a proxy with no back end does.
func hangUp(t *testing.T, addr string) string {
	listener, err := net.Listen("tcp", addr)
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = conn.Close()
		}
	}()
	return listener.Addr().String()
}

func TestANameIsReachedPastAddressesThatDoNotAnswer(t *testing.T) {
	onEachStack(t, func(t *testing.T, stack msgr.Stack) {
		// The last refuses. No other test uses these addresses, so the port is free.
		port := portOf(start(t, stack, msgr.Config{}, "127.0.9.4:0").addr)
		hang(t, "127.0.9.1"+port)
		hangUp(t, "127.0.9.2"+port)
		name := names.add("127.0.9.1", "127.0.9.2", "127.0.9.3", "127.0.9.4")

		for _, policy := range []msgr.Policy{msgr.LossyClient, msgr.LosslessClient} { // The second goes in order.
			c := start(t, stack, msgr.Config{Policy: policy}).reach(name + port)
			assert.Equal(t, "127.0.9.4"+port, c.Stats().Socket.Remote.String())
		}
	})
}

func TestLossyClientsSpreadOverANamesAddresses(t *testing.T) {
	onEachStack(t, func(t *testing.T, stack msgr.Stack) {
		port := portOf(start(t, stack, msgr.Config{}, "127.0.10.1:0").addr)
		start(t, stack, msgr.Config{}, "127.0.10.2"+port)
		start(t, stack, msgr.Config{}, "127.0.10.3"+port)
		name, client := names.add("127.0.10.1", "127.0.10.2", "127.0.10.3"), start(t, stack, msgr.Config{})

		reached := map[string]bool{}
		for dials := 0; len(reached) < 3; dials++ {
			require.Less(t, dials, 60, "only %v were reached", reached) // By chance, once in 10^10 runs.
			c := client.reach(name + port)
			reached[c.Stats().Socket.Remote.String()] = true
			c.MarkDown()
		}
	})
}

func TestANameWhoseAddressesAllRefuseIsRefused(t *testing.T) {
	onEachStack(t, func(t *testing.T, stack msgr.Stack) {
		port := portOf(hang(t, "127.0.8.1:0"))
		c := start(t, stack, msgr.Config{}).connect(names.add("127.0.8.2", "127.0.8.3") + port)
		assert.ErrorIs(t, c.Ready(patient(t)), syscall.ECONNREFUSED)
	})
}

func TestASessionReturnsToTheAddressThatHasIt(t *testing.T) {
	onEachStack(t, func(t *testing.T, stack msgr.Stack) {
		server := msgr.Config{Policy: msgr.StatefulServer}
		port := portOf(start(t, stack, server, "127.0.7.1:0").addr)
		other := start(t, stack, server, "127.0.7.2"+port)
		name, faulty := names.add("127.0.7.1"), msgrtest.NewFaulty(stack, msgrtest.Plan{})
		client := start(t, faulty, msgr.Config{Policy: msgr.LosslessClient})
		c := client.reach(name + port)

		names.set(name, "127.0.7.2", "127.0.7.1")
		faulty.Cut()
		client.await(msgr.EventInterrupted)
		require.NoError(t, call(patient(t), c))
		assert.Zero(t, other.Stats().CreatedConns)
	})
}

func TestALosslessDialShowsEachFault(t *testing.T) {
	onEachStack(t, func(t *testing.T, stack msgr.Stack) {
		for addr, says := range map[string]string{hang(t, anyPort): "100ms|timeout", "unknown.test:6800": "no such host"} {
			client := start(t, stack, msgr.Config{Policy: msgr.LosslessClient, HandshakeTimeout: 100 * time.Millisecond})
			c, cause := client.connect(addr), regexp.MustCompile(says)
			eventually(t, "the fault shows", func() bool {
				stats := c.Stats()
				return stats.Faults > 0 && cause.MatchString(stats.LastError) && cause.MatchString(client.warnings.String())
			})
		}
	})
}

// A pod is a lossless peer whose certificate is good only for its name.
type pod struct {
	*daemon
	name   string // with its port
	faults *msgrtest.Faulty
}

func startPod(t *testing.T, stack msgr.Stack, ca *authtest.Authority, host, addr string) pod {
	config := ca.Config("the same for every pod", func(c *x509.Certificate) { c.DNSNames, c.IPAddresses = []string{host}, nil })
	p := pod{faults: msgrtest.NewFaulty(stack, msgrtest.Plan{})}
	p.daemon = start(t, p.faults, msgr.Config{Policy: msgr.LosslessPeer, Auth: byTLS(t, config), MaxBackoff: 50 * time.Millisecond}, addr)
	p.name = host + portOf(p.addr)
	return p
}

// Not in parallel, since Connect waits only so long for a look-up.
func TestVerifiedPeersThatDialByNameShareOneConn(t *testing.T) {
	for name, stack := range stacks {
		t.Run(name, func(t *testing.T) {
			ca := authtest.NewAuthority(t)
			for _, atOnce := range []bool{false, true} {
				a := startPod(t, stack, ca, names.add("127.0.5.1"), "127.0.5.1:0")
				b := startPod(t, stack, ca, names.add("127.0.5.2"), "127.0.5.2:0")
				if atOnce {
					a.connect(b.name)
					b.connect(a.name)
				}
				for range 2 {
					a.reach(b.name)
					b.reach(a.name)
					b.faults.Cut()
					b.await(msgr.EventInterrupted)
				}
				for _, stats := range []msgr.Stats{a.Stats(), b.Stats()} {
					assert.EqualValues(t, 1, stats.CreatedConns)
					assert.Zero(t, stats.RemoteResets)
				}
				assert.ErrorIs(t, b.connect(a.addr).Ready(patient(t)), mtls.ErrUntrusted, "its certificate is not for the address")
			}
		})
	}
}

func TestANameIsNotTakenByWhoeverInheritsItsAddress(t *testing.T) {
	ca, stack := authtest.NewAuthority(t), stacks["tcp"]
	a := startPod(t, stack, ca, names.add("127.0.4.1"), "127.0.4.1:0")
	old := startPod(t, stack, ca, names.add("127.0.4.2"), "127.0.4.2:0")
	host, port, _ := strings.Cut(old.name, ":")
	toName := a.reach(old.name)

	names.hosts.Delete(host)
	require.NoError(t, old.Close())
	eventually(t, "the name is known to have gone", func() bool { return strings.Contains(toName.Stats().LastError, "no such host") })
	heir := startPod(t, stack, ca, names.add("127.0.4.2"), old.addr)
	heir.reach(a.name)
	assert.Zero(t, toName.Stats().RemoteResets, "the heir has a conn of its own")

	moved := startPod(t, stack, ca, host, "127.0.4.3:"+port)
	toA := moved.reach(a.name)
	names.set(host, "127.0.4.3")
	a.await(msgr.EventRemoteReset)
	assert.Same(t, toName, a.reach(old.name))
	assert.Equal(t, moved.addr, toName.Stats().Socket.Remote.String())
	assert.NotSame(t, toName, a.connect(heir.addr))
	assert.NoError(t, call(patient(t), toA))
	assert.Zero(t, moved.Stats().RemoteResets)
}

func TestASetFollowsANameThatFirstLedToAnotherIdentity(t *testing.T) {
	t.Parallel()
	authority, name := authtest.NewAuthority(t), names.add("127.0.11.1")
	as := func(identity string) msgr.Config {
		auth, err := mtls.New(authority.Config(identity, func(c *x509.Certificate) { c.DNSNames = []string{name} }))
		require.NoError(t, err)
		return msgr.Config{Auth: []msgr.Auth{auth}}
	}
	other := start(t, tcp.Stack{}, as("osd.4"), "127.0.11.1:0")
	start(t, tcp.Stack{}, as("osd.3"), "127.0.11.2"+portOf(other.addr))
	set := peers.New(start(t, tcp.Stack{}, as("client")).Messenger, peers.Config{})
	set.Update(map[string]peers.Peer{"osd.3": {Addr: name + portOf(other.addr), Identity: "osd.3"}})

	_, err := set.Call(patient(t), "osd.3", &msgr.Message{})
	require.ErrorIs(t, err, peers.ErrWrongIdentity)
	names.set(name, "127.0.11.2")
	_, err = set.Call(patient(t), "osd.3", &msgr.Message{})
	require.NoError(t, err)
	assert.Zero(t, other.Stats().MessagesReceived)
}
