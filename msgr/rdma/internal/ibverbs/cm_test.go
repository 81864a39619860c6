//go:build linux

package ibverbs_test

import (
	"bytes"
	"net/netip"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv/softroce"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// A cmRig is a rig with a listener on an rdma_cm channel.
type cmRig struct {
	*rig
	channel  verbs.CMChannel
	listener verbs.CMID
	addr     netip.AddrPort
}

func newCMRig(t *testing.T, device softroce.Device) *cmRig {
	return listenAt(guestRig(t, device), device.Addr)
}

func listenAt(on *rig, addr netip.Addr) *cmRig {
	t, r := on.T, &cmRig{rig: on}
	var err error
	r.channel, err = r.provider.(verbs.CMProvider).NewCMChannel()
	require.NoError(t, err)
	t.Cleanup(r.channel.Close)
	r.listener, err = r.channel.Listen(netip.AddrPortFrom(addr, 0), 0)
	require.NoError(t, err)
	t.Cleanup(r.listener.Close)
	r.addr, _ = r.listener.Addrs()
	return r
}

func (r *cmRig) next() verbs.CMEvent {
	r.Helper()
	for {
		if event, ok := r.channel.Next(); ok {
			r.Cleanup(event.ID.Close)
			return event
		}
		awaitReadable(r.T, r.channel.FD())
	}
}

func (r *cmRig) expect(kind verbs.CMEventKind) verbs.CMEvent {
	r.Helper()
	event := r.next()
	require.Equal(r, kind, event.Kind, "%v", event.Err)
	return event
}

func (r *cmRig) request(private string) (verbs.CMID, verbs.QP) {
	id, err := r.channel.Resolve(netip.Addr{}, r.addr, 96, testenv.Patience)
	require.NoError(r, err)
	require.Same(r, id, r.expect(verbs.CMResolved).ID)
	qp := r.newQP(verbs.QPConfig{CM: id, Dialler: true})
	require.NoError(r, id.Connect(verbs.CMOffer{Private: []byte(private), Reads: 4}))
	return id, qp
}

// listenEverywhere adds a listener on "::", which is the one dialled from now on.
func (r *cmRig) listenEverywhere() {
	var err error
	r.listener, err = r.channel.Listen(netip.MustParseAddrPort("[::]:0"), 0)
	require.NoError(r, err)
	r.Cleanup(r.listener.Close)
	bound, _ := r.listener.Addrs()
	r.addr = netip.AddrPortFrom(r.addr.Addr(), bound.Port())
}

// A connection has the dialler's id and queue pair, and the listener's.
type connection struct {
	client, server verbs.CMID
	a, b           verbs.QP
}

// connect makes a connection to the listener, and sends a message across it.
func (r *cmRig) connect() connection {
	client, a := r.request("")
	request := r.expect(verbs.CMRequest)
	require.Same(r, r.listener, request.Listener)
	b := r.newQP(verbs.QPConfig{CM: request.ID})
	r.receive(b, 1)
	require.NoError(r, request.ID.Accept(verbs.CMOffer{Reads: 4}))
	for range 2 { // On iWARP the two ends hear in either order.
		if event := r.next(); event.Kind != verbs.CMEstablished {
			require.Equal(r, verbs.CMAccepted, event.Kind, "%v", event.Err)
			require.NoError(r, client.Establish())
		}
	}
	r.send(a, verbs.Send{Inline: []byte("hello")})
	require.Equal(r, "hello", string(r.slot(0).Bytes[:r.complete(1)[0].Length]))
	return connection{client, request.ID, a, b}
}

func unpadded(offer verbs.CMOffer) string { return string(bytes.TrimRight(offer.Private, "\x00")) }

func TestGuestCMConnects(t *testing.T) {
	device, _ := softroce.Devices(t)
	r := newCMRig(t, device)
	client, a := r.request("question")
	assert.Equal(t, verbs.Port{Device: r.port.Device, Number: 1, MTU: 4096}, client.Port())

	request := r.expect(verbs.CMRequest)
	assert.Same(t, r.listener, request.Listener)
	assert.Equal(t, "question", unpadded(request.Offer))
	assert.Equal(t, 4, request.Offer.Reads)
	b := r.newQP(verbs.QPConfig{CM: request.ID})
	r.receive(b, 1)
	require.NoError(t, request.ID.Accept(verbs.CMOffer{Private: []byte("answer"), Reads: 2}))

	answer := r.expect(verbs.CMAccepted)
	assert.Equal(t, "answer", unpadded(answer.Offer))
	assert.Equal(t, 2, answer.Offer.Reads)
	require.NoError(t, client.Establish())
	r.expect(verbs.CMEstablished)

	local, remote := client.Addrs()
	serverLocal, serverRemote := request.ID.Addrs()
	assert.Equal(t, []netip.AddrPort{r.addr, r.addr, local}, []netip.AddrPort{remote, serverLocal, serverRemote})

	r.send(a, verbs.Send{Inline: []byte("hello")})
	assert.Equal(t, "hello", string(r.slot(0).Bytes[:r.complete(1)[0].Length]))

	client.Close()
	assert.Same(t, request.ID, r.expect(verbs.CMDisconnected).ID)
}

func TestGuestCMRejects(t *testing.T) {
	device, _ := softroce.Devices(t)
	testCMRejects(newCMRig(t, device))
}

func testCMRejects(r *cmRig) {
	t := r.T
	r.request("")
	require.NoError(t, r.expect(verbs.CMRequest).ID.Reject([]byte("no")))
	failure := r.expect(verbs.CMFailed)
	assert.ErrorIs(t, failure.Err, syscall.ECONNREFUSED)
	assert.Equal(t, "no", unpadded(failure.Offer))

	r.listener.Close()
	r.request("")
	assert.ErrorIs(t, r.expect(verbs.CMFailed).Err, syscall.ECONNREFUSED)
}
