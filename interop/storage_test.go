package interop

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/cephx"
	"github.com/asyncmsgr/asyncmsgr/msgr/compress"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

// storage is a cluster with cephx and a pool, which several tests share.
type storage struct {
	*cluster
	auth    *cephx.Auth
	monitor *msgr.Conn
	osd     osdAddrs
}

func TestStorageDaemons(t *testing.T) {
	needCeph(t)
	c := startCluster(t, "cephx", "osd_client_message_cap = 256",
		"ms_osd_compress_mode = force", "ms_compress_secure = true", "ms_osd_compression_algorithm = snappy zstd")
	s := storage{cluster: c, auth: newCephx(t, "client.admin", c.path("keyring"))}
	m := s.messenger(msgr.Config{})
	stop, err := s.auth.KeepTickets(patient(t), m, c.monitor)
	require.NoError(t, err)
	defer stop()
	s.monitor = connect(t, m, c.monitor)
	s.osd = c.startPool(s.monitor)

	subtest := func(name string, test func(storage)) {
		t.Run(name, func(t *testing.T) {
			s := s
			s.cluster = c.in(t)
			test(s)
		})
	}
	subtest("an OSD is taken for nothing else", storage.testOSDAsMonitor)
	subtest("admin commands with lists and numbers", storage.testAdminCommands)
	subtest("compression as a peer OSD", storage.testCompressionAsPeer)
	subtest("compression does not abort the OSD", storage.testCompressedWrite)
	subtest("a throttling OSD is not given up", storage.testThrottle)
	subtest("a fenced client stays fenced", storage.testFence)
	subtest("a session with an MDS", storage.testMDS) // It is last, since its pools keep the map changing.
}

func (s storage) messenger(config msgr.Config) *msgr.Messenger {
	config.Auth = []msgr.Auth{s.auth}
	return newMessenger(s.t, tcp.Stack{}, config)
}

var compressors = []msgr.Compressor{compress.Snappy{}, compress.Zstd{}}

// A countingCompressor counts the plain bytes that pass each way.
type countingCompressor struct {
	msgr.Compressor
	compressed, expanded atomic.Int64
}

func (c *countingCompressor) Compress(dst, src []byte) []byte {
	c.compressed.Add(int64(len(src)))
	return c.Compressor.Compress(dst, src)
}

func (c *countingCompressor) Expand(dst, src []byte) error {
	c.expanded.Add(int64(len(dst)))
	return c.Compressor.Expand(dst, src)
}

// Ceph agrees to compress with whoever calls itself an OSD, but at its public address
// a compressed message breaks its throttle.
func (s storage) testCompressedWrite() {
	needVersion(s.t, "17.2.0", "compression")
	data := bytes.Repeat([]byte("compressible"), 4<<20/12)
	for name, agreed := range map[msgr.Name]bool{msgr.OSD(9): true, msgr.Client(-1): false} {
		osd := connect(s.t, s.messenger(msgr.Config{Name: name, Compressors: compressors}), s.osd.public)
		for range 2 {
			s.writeObject(s.monitor, osd, name.String(), data)
		}
		require.Equal(s.t, agreed, osd.Peer().Compression != 0)
		require.True(s.t, bytes.Equal(data, s.tool("rados", "--pool", "pool", "get", name.String(), "-")))
	}
}

// At its cluster address an OSD keeps lossless sessions, and compresses both ways.
// Its commands are served there too.
func (s storage) testCompressionAsPeer() {
	needVersion(s.t, "17.2.0", "compression")
	padded := `{"prefix": "config show",` + strings.Repeat(" ", 1<<20) + `"format": "json"}`
	for _, compressor := range compressors {
		for _, mode := range []msgr.Mode{msgr.ModeCRC, msgr.ModeSecure} {
			counted := &countingCompressor{Compressor: compressor}
			m := s.messenger(msgr.Config{Name: msgr.OSD(9), Policy: msgr.LosslessPeer, Mode: mode, Compressors: []msgr.Compressor{counted}})
			osd := connect(s.t, m, s.osd.cluster)
			reply, err := osd.Call(patient(s.t), &msgr.Message{Type: typeTell, Version: 1, Front: encode(s.binaryFSID(), uint32(1), padded)})
			require.NoError(s.t, err)
			require.Contains(s.t, decode[map[string]string](s.t, reply.Data), "ms_osd_compress_mode")
			require.Equal(s.t, compressor.Method(), osd.Peer().Compression)
			require.Greater(s.t, counted.compressed.Load(), int64(len(padded)))
			require.Greater(s.t, counted.expanded.Load(), int64(len(reply.Data)))
			reply.Release()
			require.NoError(s.t, osd.Close(patient(s.t)))
		}
	}
}

// The operations name a map that is yet to come, so the OSD holds the first 256, and
// reads no further: not even a keepalive.
func (s storage) testThrottle() {
	const liveness, operations = 2 * time.Second, 300
	place := s.locate(s.monitor, "held")
	place.epoch += 2 // The monitor may have one change of its own to make.
	m, err := msgr.New(tcp.Stack{}, msgr.Config{Features: msgr.CephFeatures, Auth: []msgr.Auth{s.auth}, HandshakeTimeout: patience, Liveness: liveness})
	require.NoError(s.t, err)
	defer m.Close()
	osd, ctx := connect(s.t, m, s.osd.public), patient(s.t)
	var writers sync.WaitGroup
	for range operations {
		writers.Go(func() { assert.NoError(s.t, place.write(ctx, osd, []byte("x"))) })
	}
	eventually(s.t, "all to be written", func() bool { return osd.Stats().MessagesSent == operations || osd.Err() != nil })

	brief, cancel := context.WithTimeout(ctx, 2*liveness)
	defer cancel()
	_, err = osd.Ping(brief)
	assert.ErrorIs(s.t, err, context.DeadlineExceeded, "the OSD is silent, and the conn stays")
	s.mustCommand(s.monitor, `{"prefix": "osd set", "key": "noout"}`)
	s.mustCommand(s.monitor, `{"prefix": "osd unset", "key": "noout"}`)
	writers.Wait()
}

func (s storage) testFence() {
	t, data := s.t, []byte("x")
	for _, listens := range []bool{false, true} {
		m := s.messenger(msgr.Config{Nonce: 77})
		if listens {
			_, err := m.Listen("127.0.0.1:0")
			require.NoError(t, err)
		}
		connectNew := func() *msgr.Conn {
			conn, err := m.ConnectNew(s.osd.public)
			require.NoError(t, err)
			return conn
		}
		conns := []*msgr.Conn{connect(t, m, s.osd.public), connectNew(), connectNew()}
		object := fmt.Sprint("fenced-", listens)
		for _, conn := range append(conns, conns...) {
			s.writeObject(s.monitor, conn, object, data) // None evicts another.
		}

		// A lock records its holder's address, and so Ceph's tools find whom to fence.
		holder := s.lockHolder(conns[1], object)
		s.mustCommand(s.monitor, fmt.Sprintf(`{"prefix": "osd blocklist", "blocklistop": "add", "addr": %q}`, holder))
		place := s.locate(s.monitor, object)
		for _, conn := range append(conns, connectNew()) {
			require.ErrorIs(t, place.write(patient(t), conn, data), errBlocklisted)
		}
		require.NoError(t, place.write(patient(t), connect(t, s.messenger(msgr.Config{}), s.osd.public), data), "another client is let in")
	}
}

// errBlocklisted is what Ceph calls EBLOCKLISTED.
const errBlocklisted = syscall.ESHUTDOWN

// lockHolder takes a lock through conn, and returns the address that Ceph records.
func (s storage) lockHolder(conn *msgr.Conn, object string) string {
	const exclusive = uint8(1)
	request := versioned(1, 1, "fence", exclusive, "cookie", "", "", uint64(0), uint8(0))
	require.NoError(s.t, s.locate(s.monitor, object).call(patient(s.t), conn, "lock", "lock", request))
	info := decode[struct{ Lockers []struct{ Addr string } }](s.t, s.tool("rados", "--pool", "pool", "lock", "info", object, "fence"))
	require.Len(s.t, info.Lockers, 1)
	return info.Lockers[0].Addr
}

func (s storage) testOSDAsMonitor() {
	auth := newCephx(s.t, "client.admin", s.path("keyring"))
	m := newMessenger(s.t, tcp.Stack{}, msgr.Config{Auth: []msgr.Auth{auth}})
	_, err := auth.KeepTickets(patient(s.t), m, s.osd.public)
	require.ErrorContains(s.t, err, "it is listed as a monitor, and its type is osd")

	conn, err := s.messenger(msgr.Config{}).ConnectTo(msgr.EntityMDS, s.osd.public)
	require.NoError(s.t, err)
	require.ErrorContains(s.t, conn.Ready(patient(s.t)), "of type osd, not mds")
}

// The operations of an MDS's session message.
const (
	sessionRequestOpen  uint32 = 0
	sessionOpen         uint32 = 1
	sessionRequestRenew uint32 = 4
	sessionRenewed      uint32 = 5
)

// An MDS keeps its clients' sessions whatever their policy, and with them its own
// numbering and the answers that were not acknowledged.
func (s storage) testMDS() {
	t, addr := s.t, s.startMDS(s.monitor)
	type answer struct {
		op  uint32
		seq uint64
	}
	answers := make(chan answer, 16)
	var mux msgr.Mux
	mux.HandleFunc(typeClientSession, func(_ context.Context, m *msgr.Message) error {
		answers <- answer{le.Uint32(m.Front), le.Uint64(m.Front[4:])}
		return nil
	})
	ask := func(conn *msgr.Conn, op uint32, seq uint64) answer {
		require.NoError(t, conn.Send(patient(t), &msgr.Message{Type: typeClientSession, Version: 1, Front: encode(op, seq, [16]byte{})}))
		eventually(t, "an answer", func() bool { return len(answers) > 0 || conn.Err() != nil })
		require.NoError(t, conn.Err())
		return <-answers
	}

	for _, policy := range []msgr.Policy{msgr.LossyClient, msgr.LosslessClient} {
		// The MDS has one session for each global id, so each client gets its own.
		m := newMessenger(t, tcp.Stack{}, msgr.Config{Auth: s.admin(), Policy: policy, Dispatcher: &mux})
		require.NoError(t, connect(t, m, s.cluster.monitor).Ready(patient(t)))
		conn := connect(t, m, addr)
		require.Equal(t, sessionOpen, ask(conn, sessionRequestOpen, 0).op)
		require.Equal(t, policy == msgr.LosslessClient, conn.Peer().Lossless)
		for seq := range uint64(3) {
			require.Equal(t, answer{sessionRenewed, 2*seq + 1}, ask(conn, sessionRequestRenew, 2*seq+1))
			require.Equal(t, answer{sessionRenewed, 2*seq + 2}, ask(conn, sessionRequestRenew, 2*seq+2))
			conn.MarkDown()
			conn = connect(t, m, addr)
		}
	}
}

func (s storage) testAdminCommands() {
	msgrctl := build(s.t, "cmd/msgrctl")
	ask := func(words ...string) string {
		return string(run(s.t, msgrctl, append([]string{"run", "-s", s.path("osd.0.asok"), "--timeout", "1m"}, words...)...))
	}
	require.Contains(s.t, ask("config", "set", "debug_ms", "0/3"), "success")
	require.JSONEq(s.t, `{"debug_ms": "0/3"}`, ask("config", "get", "debug_ms"))
	require.JSONEq(s.t, `{"threshold": 1234, "entries": []}`, ask("dump_osd_network", "1234"))
}
