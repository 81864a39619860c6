//go:build linux

package rdma

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/shm"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// A cephPeer behaves as Ceph does, on a queue pair of shared memory. The suites in
// the Soft-RoCE guest have the real one.
type cephPeer struct {
	t       *testing.T
	tcp     net.Conn
	cq      verbs.CQ
	qp      verbs.QP
	in, out verbs.Segment
	peer    verbs.Endpoint
}

func newCephPeer(t *testing.T, tcp net.Conn, dialler bool, bufferSize int) *cephPeer {
	c := &cephPeer{t: t, tcp: tcp}
	closeLater := func(closer io.Closer, err error) {
		require.NoError(t, err)
		t.Cleanup(func() { _ = closer.Close() })
	}
	closeLater(tcp, tcp.SetDeadline(time.Now().Add(testenv.Patience)))
	pool, err := chunkpool.New(chunkpool.Config{})
	closeLater(pool, err)
	b, err := pool.Get(2 * bufferSize)
	require.NoError(t, err)
	t.Cleanup(b.Release)
	device, err := (&shm.Provider{}).Open("")
	closeLater(device, err)
	registration, err := device.Register(verbs.Memory{Bytes: b.Bytes()}, verbs.LocalWrite)
	require.NoError(t, err)
	c.in = verbs.Segment{Bytes: b.Bytes()[:bufferSize], Key: registration.Key}
	c.out = verbs.Segment{Bytes: b.Bytes()[bufferSize:], Key: registration.Key}
	c.cq, err = device.CreateCQ(verbs.CQConfig{Depth: 2})
	closeLater(c.cq, err)
	c.qp, err = c.cq.CreateQP(verbs.QPConfig{SendDepth: 1, ReceiveDepth: 1, Segments: 1, Dialler: dialler})
	closeLater(c.qp, err)
	return c
}

func dialAsCeph(t *testing.T, addr string, bufferSize int) *cephPeer {
	tcp, err := net.Dial("tcp", addr)
	require.NoError(t, err)
	c := newCephPeer(t, tcp, true, bufferSize)
	c.acknowledge()
	text := c.connect()
	assert.Equal(t, fmt.Sprintf(":%08x:", c.qp.Endpoint().QP), text[22:32], "the peer's queue pair, with no mark")
	return c
}

// acknowledge writes the record, with the peer's queue pair if that is known.
func (c *cephPeer) acknowledge() {
	e := c.qp.Endpoint()
	_, err := fmt.Fprintf(c.tcp, "%04x:%08x:%08x:%08x:%x\x00", e.LID, e.QP, e.PSN, c.peer.QP, e.GID[:])
	require.NoError(c.t, err)
}

// readRecord reads once, as Ceph does.
func (c *cephPeer) readRecord() string {
	text := make([]byte, recordSize)
	n, err := c.tcp.Read(text)
	require.NoError(c.t, err)
	return string(text[:n])
}

func (c *cephPeer) connect() string {
	text := c.readRecord()
	require.Len(c.t, text, recordSize)
	var gid []byte
	_, err := fmt.Sscanf(text[:23]+text[32:64], "%x:%x:%x:%x", &c.peer.LID, &c.peer.QP, &c.peer.PSN, &gid)
	require.NoError(c.t, err)
	c.peer.GID = verbs.GID(gid)
	require.NoError(c.t, c.qp.Connect(verbs.Route{Peer: c.peer, MTU: 1024, Reads: 1}))
	return text
}

func (c *cephPeer) complete() verbs.Completion {
	var done [1]verbs.Completion
	for deadline := time.Now().Add(testenv.Patience); time.Now().Before(deadline); time.Sleep(50 * time.Microsecond) {
		c.cq.Acknowledge()
		if n, _ := c.cq.Poll(done[:]); n > 0 {
			require.Equal(c.t, verbs.Success, done[0].Status)
			return done[0]
		}
	}
	require.FailNow(c.t, "nothing completed")
	return done[0]
}

func (c *cephPeer) post(data []byte) {
	send := verbs.Send{Signalled: true}
	if n := copy(c.out.Bytes, data); n > 0 {
		send.Segments = []verbs.Segment{{Bytes: c.out.Bytes[:n], Key: c.out.Key}}
	}
	_, err := c.qp.PostSends([]verbs.Send{send})
	require.NoError(c.t, err)
}

func (c *cephPeer) send(data []byte) {
	c.post(data)
	c.complete()
}

func (c *cephPeer) receive() []byte {
	_, err := c.qp.PostReceives([]verbs.Receive{{Into: c.in}})
	require.NoError(c.t, err)
	return bytes.Clone(c.in.Bytes[:c.complete().Length])
}

// withCeph runs a test with a Ceph peer at each end in turn.
func withCeph(t *testing.T, test func(t *testing.T, ceph *cephPeer, ours *probe, card *shm.Provider)) {
	const bufferSize = 4096
	start := func(t *testing.T) (*node, *shm.Provider) {
		card := &shm.Provider{}
		return newNode(t, rigged{Stack{CephBufferSize: bufferSize, BulkThreshold: 1}, card}), card
	}
	t.Run("AsClient", func(t *testing.T) {
		server, card := start(t)
		ceph := dialAsCeph(t, server.addr, bufferSize)
		ceph.acknowledge()
		test(t, ceph, testenv.Receive(t, server.accepted), card)
	})
	t.Run("AsServer", func(t *testing.T) {
		client, card := start(t)
		ours, tcp := client.dialRaw()
		ceph := newCephPeer(t, tcp, false, bufferSize)
		assert.Equal(t, ":0x000000:", ceph.connect()[22:32])
		ceph.acknowledge()
		assert.Equal(t, fmt.Sprintf(":%08x:", ceph.qp.Endpoint().QP), ceph.readRecord()[22:32])
		require.NoError(t, testenv.Receive(t, ours.outcome))
		test(t, ceph, ours, card)
	})
}

// dialRaw dials a listener of the test's own.
func (n *node) dialRaw() (*probe, net.Conn) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(n.t, err)
	defer listener.Close()
	p := n.dial(msgr.DialTarget{Addr: listener.Addr().String()})
	tcp, err := listener.Accept()
	require.NoError(n.t, err)
	n.t.Cleanup(func() { _ = tcp.Close() })
	return p, tcp
}

func TestCephGetsBareChunksOfItsSize(t *testing.T) {
	withCeph(t, func(t *testing.T, ceph *cephPeer, ours *probe, _ *shm.Provider) {
		data := noise(50*len(ceph.in.Bytes) + 10)
		ours.send(ours.buffer(data).AsBulk())
		for want := range slices.Chunk(data, len(ceph.in.Bytes)) {
			require.Equal(t, want, ceph.receive())
		}
		ours.do(ours.Close)
		assert.Empty(t, ceph.receive(), "the FIN")
		ceph.cq.Poll(make([]verbs.Completion, 1)) //nolint:errcheck // It only tells us that the FIN is taken.
		_, err := ceph.tcp.Read(make([]byte, 1))
		assert.Equal(t, io.EOF, err, "the set-up connection ends, and has been silent")
	})
}

func TestCephIsHeldBackByLateReposts(t *testing.T) {
	withCeph(t, func(t *testing.T, ceph *cephPeer, ours *probe, card *shm.Provider) {
		data := noise((cephReceives + 1) * len(ceph.out.Bytes))
		for i := range cephReceives {
			ceph.send(data[i*len(ceph.out.Bytes):])
		}
		ceph.post(data[cephReceives*len(ceph.out.Bytes):])
		ours.until("a retry", func() bool { return card.Census().NotReady == 1 })
		ours.do(func() { assert.NotSame(t, ours.inner().queue.shared, ours.inner().receiver.queue) })
		ours.expect(data)
	})
}

func TestCephsFINClosesBothWays(t *testing.T) {
	withCeph(t, func(t *testing.T, ceph *cephPeer, ours *probe, _ *shm.Provider) {
		ceph.send([]byte("bye"))
		ceph.post(nil)
		got, err := ours.receive(10)
		assert.Equal(t, "bye", string(got))
		assert.Equal(t, io.EOF, err)
		ours.do(func() { assert.ErrorIs(t, ours.Write(&ours.unsent), syscall.EPIPE) })
	})
}

func TestTheEndOfCephsConnectionEndsTheSocket(t *testing.T) {
	withCeph(t, func(t *testing.T, ceph *cephPeer, ours *probe, _ *shm.Provider) {
		require.NoError(t, ceph.tcp.Close())
		err := ours.failure()
		assert.ErrorIs(t, err, syscall.ECONNRESET)
		assert.NotErrorIs(t, err, io.EOF)
	})
}

func TestWithNoCardCephIsSentNothingThatItWouldActOn(t *testing.T) {
	ours, tcp := newNode(t, rigged{}).dialRaw()
	ceph := &cephPeer{t: t, tcp: tcp}
	assert.Len(t, ceph.readRecord(), recordSize-1)
	require.NoError(t, tcp.Close())
	assert.ErrorContains(t, testenv.Receive(t, ours.outcome), "is Ceph and needs a card")
}
