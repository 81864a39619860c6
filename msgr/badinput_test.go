package msgr_test

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

var banner = wire.Banner{Supported: wire.BannerRevision1}.Append(nil)

func preamble(tag wire.Tag, lens ...uint32) []byte {
	p := wire.Preamble{Tag: tag}
	copy(p.Lens[:], lens)
	b := make([]byte, wire.PreambleSize)
	p.Put(b)
	return b
}

func summed(b []byte) []byte {
	return binary.LittleEndian.AppendUint32(b, uint32(wire.Sum(b)))
}

func control(f wire.Control) []byte {
	segment := wire.AppendControl(nil, f)
	return append(preamble(wire.TagOf(f), uint32(len(segment))), summed(segment)...)
}

// messageStart is a message up to its payload, which is all data.
func messageStart(seq wire.Seq, size uint32) []byte {
	header := make([]byte, wire.HeaderSize)
	(&wire.Header{Seq: seq}).Put(header)
	return append(preamble(wire.TagMessage, wire.HeaderSize, 0, 0, size), summed(header)...)
}

func rawMessage(seq wire.Seq, data []byte, status byte) []byte {
	b := append(append(messageStart(seq, uint32(len(data))), data...), status)
	return append(append(b, bytes.Repeat([]byte{0xff}, 8)...), summed(data)[len(data):]...)
}

// opening is all that a plain msgr2.1 client sends to open a lossy session.
func opening(server string) []byte {
	target := wire.Addr{Type: wire.AddrMsgr2, Endpoint: netip.MustParseAddrPort(server)}
	return bytes.Join([][]byte{
		banner, control(&wire.Hello{Type: 8, Peer: target}),
		control(&wire.AuthRequest{Method: 1, Modes: []wire.Mode{wire.ModeCRC}}), control(&wire.AuthSignature{}),
		control(&wire.ClientIdent{Target: target, Ident: wire.Ident{Addrs: []wire.Addr{{Type: wire.AddrAny}}, Flags: wire.FlagLossy}}),
	}, nil)
}

func dialRaw(t *testing.T, addr string, parts ...[]byte) net.Conn {
	raw, err := net.Dial("tcp", addr)
	require.NoError(t, err)
	t.Cleanup(func() { raw.Close() })
	_, err = raw.Write(bytes.Join(parts, nil))
	require.NoError(t, err)
	return raw
}

// startWatched returns a server, and the cause of each socket or conn that ends.
func startWatched(t *testing.T, config msgr.Config) (*node, chan error) {
	causes := make(chan error, 1000)
	config.Trace = func(trace msgr.Trace) {
		if trace.Kind == msgr.TraceRejected {
			causes <- trace.Err
		}
	}
	config.OnEvent = func(e msgr.Event) {
		if e.Kind == msgr.EventReset {
			causes <- e.Err
		}
	}
	return start(t, config), causes
}

func flipped(b []byte, at int) []byte {
	b[(at+len(b))%len(b)] ^= 1
	return b
}

func TestBadBytesEndOneConnAndNameTheCause(t *testing.T) {
	got := newInbox()
	var mux msgr.Mux
	mux.Handle(0, got)
	mux.Handle(1, echo)
	server, causes := startWatched(t, msgr.Config{Dispatcher: &mux})
	bystander := start(t, msgr.Config{}).connect(server.addr)
	open := opening(server.addr)

	for cause, parts := range map[string][][]byte{
		`opened with "GET / HTTP"`:             {[]byte("GET / HTTP/1.1\r\n\r\n")},
		"only Ceph's older msgr1":              {[]byte("ceph v027\x00\x00\x00")},
		"the peer speaks RDMA":                 {[]byte("0000:00000011:00abcdef:00000000:0000")},
		"needs msgr2.1":                        {wire.Banner{}.Append(nil)},
		"banner claims 65535 bytes":            {[]byte("ceph v2\n\xff\xff")},
		"wrong checksum on a frame's preamble": {banner, flipped(control(&wire.Hello{}), 3)},
		"wrong checksum on a HELLO frame":      {banner, flipped(control(&wire.Hello{}), 33)},
		"unknown tag 99":                       {banner, preamble(99)},
		"HELLO frame claims 1000000 bytes":     {banner, preamble(wire.TagHello, 1_000_000)},
		"HELLO frame claims 2 segments":        {banner, preamble(wire.TagHello, 1, 1)},
		"bad HELLO frame":                      {banner, preamble(wire.TagHello, 1), summed([]byte{8})},
		"unexpected ACK frame at the hello":    {banner, control(&wire.Ack{})},
		"before the end of the handshake":      {banner, messageStart(1, 200<<20)},
		"the peer dialled v2:127.0.0.1:1/0":    {opening("127.0.0.1:1")},
		"one of 4000000000 bytes":              {open, messageStart(1, 4e9)},
		"wrong checksum on a message's data":   {open, flipped(rawMessage(1, pattern(100, 0), 0xe), -20)},
		"on a message's data":                  {open, flipped(rawMessage(1, pattern(100_000, 0), 0xe), -20)},
		"unknown status 0x7":                   {open, rawMessage(1, pattern(100, 0), 0x7)},
		"message 5 follows message 0":          {open, rawMessage(5, pattern(100, 0), 0xe)},
		"acknowledges message 3":               {open, control(&wire.Ack{Seq: 3})},
		"unexpected NOTES frame":               {open, preamble(wire.TagNotes, wire.NoteSize), summed(wire.Note{Op: wire.OpHurry}.Append(nil))},
	} {
		dialRaw(t, server.addr, parts...)
		assert.ErrorContains(t, testenv.Receive(t, causes), cause)
		_, err := call(patient(t), bystander, 1, "")
		require.NoError(t, err)
	}
	assert.Empty(t, got)
}

func TestAbortedAndRepeatedFramesAreSkipped(t *testing.T) {
	got := newInbox()
	server := start(t, msgr.Config{Dispatcher: got})
	dialRaw(t, server.addr, opening(server.addr),
		rawMessage(1, pattern(50_000, 0), 0x1), rawMessage(1, []byte("one"), 0xe),
		rawMessage(1, pattern(50_000, 0), 0xe), rawMessage(2, []byte("two"), 0xe))
	assert.Equal(t, "one", string(got.next(t).Data))
	assert.Equal(t, "two", string(got.next(t).Data))
}

func TestAPeerWithNoCreditsIsPausedAndNotTakenForDead(t *testing.T) {
	const liveness = time.Second
	g := newGate()
	server, causes := startWatched(t, msgr.Config{Dispatcher: g, ConnReceive: msgr.Throttle{Messages: 3}, Liveness: liveness})
	parts := [][]byte{opening(server.addr)}
	for seq := range wire.Seq(10) {
		parts = append(parts, rawMessage(seq+1, []byte{byte(seq)}, 0xe))
	}
	dialRaw(t, server.addr, parts...)
	eventually(t, func() bool { return server.Stats().Pauses > 0 })
	time.Sleep(liveness * 3 / 2)
	assert.Equal(t, 3, server.Stats().ReceiveQueue.Messages)
	assert.Empty(t, causes)

	close(g.tokens)
	for seq := range 10 {
		assert.Equal(t, []byte{byte(seq)}, g.next(t).Data)
	}
}

func TestAPeerThatTricklesLosesItsPayloadsMemory(t *testing.T) {
	server, causes := startWatched(t, msgr.Config{Liveness: 500 * time.Millisecond})
	raw := dialRaw(t, server.addr, opening(server.addr), messageStart(1, 100<<20))
	for len(causes) == 0 {
		_, _ = raw.Write([]byte{0})
		time.Sleep(20 * time.Millisecond)
	}
	assert.ErrorIs(t, <-causes, msgr.ErrUnresponsive)
	assert.Zero(t, server.Stats().ReceiveQueue)
	assert.Less(t, server.Stats().Pool.InUseBytes, 1<<20)
}

func TestAHandshakeHasADeadlineAtBothEnds(t *testing.T) {
	server, causes := startWatched(t, msgr.Config{HandshakeTimeout: 50 * time.Millisecond})
	raw := dialRaw(t, server.addr, banner)
	assert.ErrorIs(t, testenv.Receive(t, causes), msgr.ErrUnresponsive)
	_, _ = io.Copy(io.Discard, raw) // It returns because the server has hung up.

	silent, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer silent.Close()
	assert.ErrorContains(t, server.connect(silent.Addr().String()).Ready(patient(t)), "50ms")
}

func TestSilentSocketsCannotCrowdOutClients(t *testing.T) {
	server, causes := startWatched(t, msgr.Config{Dispatcher: echo, MaxHandshakes: 2, Loops: 1, HandshakeTimeout: 4 * time.Second})
	client := start(t, msgr.Config{Policy: msgr.LosslessClient})
	established := client.connect(server.addr)
	mustEcho(t, established, "before")
	for range 2 {
		_, err := io.ReadFull(dialRaw(t, server.addr), make([]byte, len(banner)))
		require.NoError(t, err)
	}
	late, err := client.ConnectNew(server.addr)
	require.NoError(t, err)
	mustEcho(t, established, "during")
	mustEcho(t, late, "after")
	assert.ErrorContains(t, testenv.Receive(t, causes), "too many handshakes")
}

type logBuffer struct {
	sync.Mutex
	lines []string
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.Lock()
	defer b.Unlock()
	b.lines = append(b.lines, string(p))
	return len(p), nil
}

func (b *logBuffer) matching(text string) (lines []string) {
	b.Lock()
	defer b.Unlock()
	for _, line := range b.lines {
		if strings.Contains(line, text) {
			lines = append(lines, line)
		}
	}
	return lines
}

func TestTheLogHasEachChangeAndLimitsRepeats(t *testing.T) {
	var log logBuffer
	server, causes := startWatched(t, msgr.Config{Logger: zerolog.New(&log).Level(zerolog.ErrorLevel), Loops: 1})
	assert.Empty(t, log.matching(""))
	server.SetLogLevel(zerolog.InfoLevel)

	c := start(t, msgr.Config{Name: msgr.OSD(4)}).connect(server.addr)
	_, err := c.Ping(patient(t))
	require.NoError(t, err)
	c.MarkDown()
	require.Error(t, testenv.Receive(t, causes))
	require.Len(t, log.matching("conn accepted"), 1)
	require.Len(t, log.matching("conn reset"), 1)
	assert.Regexp(t, `"peer":"127.0.0.1:\d+","name":"osd.4","stack":"tcp","error":"msgr: conn reset: `, log.matching("conn reset")[0])

	for range 50 {
		dialRaw(t, server.addr, []byte("garbage garbage"))
		require.Error(t, testenv.Receive(t, causes))
	}
	assert.NotEmpty(t, log.matching("socket rejected"))
	assert.Less(t, len(log.matching("socket rejected")), 50)
	assert.EqualValues(t, 50, server.Stats().Rejected)
}

func TestBadSettingsAreNamed(t *testing.T) {
	for want, config := range map[string]msgr.Config{
		"Config.Loops is -1":              {Loops: -1},
		"Config.MaxMessageSize":           {MaxMessageSize: 2 << 30},
		"Config.ConnSend.Bytes is -5":     {ConnSend: msgr.Throttle{Bytes: -5}},
		"Config.Liveness is -1s":          {Liveness: -time.Second},
		"Config.MinBackoff is 2s":         {MinBackoff: 2 * time.Second, MaxBackoff: time.Second},
		"unknown policy9":                 {Policies: map[msgr.EntityType]msgr.Policy{msgr.EntityOSD: 9}},
		"AuthNone, which cannot encrypt":  {Auth: []msgr.Auth{msgr.AuthNone()}},
		"0.0.0.0:1, which no peer could ": {Advertise: netip.MustParseAddrPort("0.0.0.0:1")},
	} {
		t.Run(want, func(t *testing.T) {
			testenv.NoLeaks(t)
			_, err := msgr.New(tcp.Stack{}, config)
			assert.ErrorContains(t, err, want)
		})
	}
}
