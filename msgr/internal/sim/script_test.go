package sim_test

import (
	"cmp"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/sim"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

var update = flag.Bool("update", false, "rewrite the scripts' expected output, for review")

// TestScripts runs each file in testdata. A file is blocks of commands, each
// followed by "----", what they lead to, and a blank line. After a block the
// network runs until it is quiet. Frames are shown as they arrive, with their
// socket's number. The commands are:
//
//	node NAME POLICY [ceph]    add a node; later ones have greater addresses
//	send FROM TO TEXT [K=V]    send, and connect if need be; K is kind, stream, depth, priority or size
//	withdraw TEXT [wanted]     its sender stops waiting
//	unwant TEXT                its reader does
//	limit NODE BYTES           bound what its conns hold at each level
//	free NODE                  release all that it holds
//	show notes, show transfers show those frames too
//	hold FROM TAG              hold the next such frame, and all behind it
//	alter FIELD VALUE          change the RECONNECT that is held
//	release [FROM]             let held frames go
//	cut [NODE]                 reset the sockets; only NODE notices, if given
//	restart NODE, kill NODE    crash, and come back or not
//	markdown NODE, close NODE  end its conns at once, or in good order
//	wait DURATION              let time pass
func TestScripts(t *testing.T) {
	files, err := filepath.Glob("testdata/*.txt")
	require.NoError(t, err)
	require.NotEmpty(t, files)
	for _, file := range files {
		t.Run(strings.TrimSuffix(filepath.Base(file), ".txt"), func(t *testing.T) {
			want, err := os.ReadFile(file)
			require.NoError(t, err)
			got := runScript(t, string(want))
			if *update {
				require.NoError(t, os.WriteFile(file, []byte(got), 0o644))
				return
			}
			assert.Equal(t, string(want), got)
		})
	}
}

type script struct {
	*sim.World
	sim.Indifferent
	t       *testing.T
	out     strings.Builder
	holds   []string // "FROM TAG"
	held    map[*sim.End]bool
	greeted map[*sim.End]bool
	shown   map[string]bool
	sent    []*sent
	streams map[int]*proto.Flow
}

type sent struct {
	text   string
	conn   *sim.Conn
	header wire.Header
	ticket proto.Ticket
}

func runScript(t *testing.T, text string) string {
	pool, err := chunkpool.New(chunkpool.Config{Debug: true})
	require.NoError(t, err)
	s := &script{t: t, held: map[*sim.End]bool{}, greeted: map[*sim.End]bool{}, shown: map[string]bool{}, streams: map[int]*proto.Flow{}}
	s.World = sim.NewWorld(rand.New(rand.NewPCG(1, 1)), pool.NewCache(), s)
	s.SocketSize = math.MaxInt // Whole frames, always.
	for block := range strings.SplitSeq(strings.TrimSpace(text), "\n\n") {
		commands, _, _ := strings.Cut(block, "\n----")
		s.out.WriteString(commands + "\n----\n")
		for line := range strings.Lines(commands) {
			if words := strings.Fields(line); words[0] != "#" {
				s.do(words[0], words[1:])
			}
		}
		s.settle()
		s.out.WriteString("\n")
	}
	result := strings.TrimSuffix(s.out.String(), "\n")
	s.Close()
	assert.NoError(t, pool.Close())
	return result
}

func (s *script) node(name string) *sim.Node {
	i := slices.IndexFunc(s.Nodes, func(n *sim.Node) bool { return n.Name == name })
	require.GreaterOrEqual(s.t, i, 0, "no node %q", name)
	return s.Nodes[i]
}

var policies = map[string]proto.Policy{
	"lossy": {Lossy: true}, "client": {}, "server": {Server: true, Standby: true}, "peer": {Standby: true},
}

func (s *script) do(command string, args []string) {
	switch command {
	case "node":
		require.Contains(s.t, policies, args[1])
		if n := s.AddNode(args[0], policies[args[1]]); len(args) > 2 {
			n.Config.AsCeph = true
		}
	case "send":
		s.send(s.node(args[0]).Connect(s.node(args[1])), args[2], args[3:])
	case "withdraw":
		m := s.message(args[0])
		m.conn.Session.Withdraw(s.Now, &m.ticket, len(args) > 1)
		s.printf("%s: takes back %q seq=%d", m.conn.Node.Name, m.text, m.ticket.Seq())
		m.conn.Settle()
	case "unwant":
		m := s.message(args[0])
		m.conn.Peer.Conns[0].GiveUp(wire.TransferOf(&m.header))
	case "limit":
		s.node(args[0]).Window.Bytes = s.number(args[1])
	case "free":
		s.node(args[0]).Conns[0].Release(sim.All)
	case "show":
		s.shown[args[0]] = true
	case "hold":
		s.holds = append(s.holds, args[0]+" "+args[1])
	case "alter":
		s.alter(args[0], args[1])
	case "release":
		for e := range s.held {
			s.held[e] = s.held[e] && len(args) > 0 && e.To.Name != args[0]
		}
	case "cut":
		s.cut(args)
	case "kill", "restart":
		s.node(args[0]).Kill()
		s.node(args[0]).Down = command == "kill"
	case "markdown", "close":
		for _, c := range slices.Clone(s.node(args[0]).Conns) {
			if command == "markdown" {
				c.Session.End(sim.ErrKilled)
			}
			c.Session.Drain()
			c.Settle()
		}
	case "wait":
		d, err := time.ParseDuration(args[0])
		require.NoError(s.t, err)
		for end := s.Now + d; s.Now < end; s.Advance(end - s.Now) {
			s.settle()
		}
	default:
		require.FailNow(s.t, "unknown command", command)
	}
}

func (s *script) number(text string) int {
	n, err := strconv.Atoi(text)
	require.NoError(s.t, err)
	return n
}

func (s *script) message(text string) *sent {
	return s.sent[slices.IndexFunc(s.sent, func(m *sent) bool { return m.text == text })]
}

// send gives a message its index as its version, by which it is known even if it is discarded.
func (s *script) send(c *sim.Conn, text string, options []string) {
	h := wire.Header{Priority: usualPriority, TID: uint64(len(s.sent)), Version: uint16(len(s.sent))}
	size, depth, flow := len(text), 0, (*proto.Flow)(nil)
	for _, option := range options {
		switch key, value, _ := strings.Cut(option, "="); key {
		case "kind":
			h.Kind = map[string]wire.Kind{"request": wire.KindRequest, "reply": wire.KindReply}[value]
		case "stream":
			n := s.number(value)
			flow = cmp.Or(s.streams[n], &proto.Flow{})
			h.Kind, h.TID, s.streams[n] = wire.KindHandlerData, wire.FirstCallTID+uint64(n), flow
		case "depth":
			h.Kind, depth = wire.KindRequest, s.number(value)
		case "priority":
			h.Priority = uint16(s.number(value))
		default:
			require.Equal(s.t, "size", key)
			size = s.number(value)
		}
	}
	h.Level = wire.LevelOf(wire.Depth(depth), uint8(h.Priority))
	m := &sent{text: text, conn: c, header: h}
	s.sent = append(s.sent, m)
	e := s.Envelope(h, []byte(text), nil, zeros[:size-len(text)], &m.ticket)
	e.Stream = flow
	c.Queue(e)
}

// cut keeps what is held for an end that does not notice, to arrive late.
func (s *script) cut(only []string) {
	for _, e := range s.Ends {
		if len(only) == 0 || e.Node.Name == only[0] {
			e.Cut(0, true)
			delete(s.held, e)
		} else {
			e.Cut(len(e.Inbound), false)
		}
	}
}

func (s *script) alter(field, value string) {
	for e, held := range s.held {
		if !held {
			continue
		}
		_, segment, _ := nextFrame(s.t, e.Inbound)
		frame, err := wire.ParseControl(wire.TagReconnect, segment)
		require.NoError(s.t, err)
		f := frame.(*wire.Reconnect)
		*map[string]*uint64{
			"server_cookie": (*uint64)(&f.ServerCookie), "global_seq": (*uint64)(&f.GlobalSeq),
			"connect_seq": (*uint64)(&f.ConnectSeq), "received": (*uint64)(&f.Received),
		}[field] = uint64(s.number(value))
		sum := wire.Sum(wire.AppendControl(segment[:0], f))
		sum.Put(segment[len(segment):cap(segment)])
	}
}

func nextFrame(t *testing.T, b []byte) (tag wire.Tag, first []byte, size int) {
	var p wire.Preamble
	require.NoError(t, p.Parse(b))
	size = wire.PreambleSize + int(p.Lens[0]+p.Lens[1]+p.Lens[2]+p.Lens[3])
	if p.Lens[0] > 0 {
		size += wire.ChecksumSize
	}
	if p.Segments() > 1 {
		size += wire.EpilogueSize
	}
	return p.Tag, b[wire.PreambleSize:][:p.Lens[0]], size
}

// settle carries frames, one from each socket in turn, until none can move.
func (s *script) settle() {
	for moved := true; moved; {
		moved = false
		s.Advance(0)
		for _, e := range slices.Clone(s.Ends) {
			if e.Pending() && !s.held[e] {
				s.step(e)
				moved = true
			}
		}
	}
}

func (s *script) step(e *sim.End) {
	const bannerSize = 26
	if len(e.Inbound) == 0 || !s.greeted[e] {
		s.greeted[e] = len(e.Inbound) > 0
		e.Step(bannerSize)
		return
	}
	tag, first, size := nextFrame(s.t, e.Inbound)
	if i := slices.Index(s.holds, fmt.Sprintf("%s %v", e.To.Name, tag)); i >= 0 {
		s.holds, s.held[e] = slices.Delete(s.holds, i, i+1), true
		s.printf("#%d %s -> %s %v is held", e.Socket, e.To.Name, e.Node.Name, tag)
		return
	}
	for _, line := range s.describeFrame(tag, first, size) {
		s.printf("#%d %s -> %s %s", e.Socket, e.To.Name, e.Node.Name, line)
	}
	e.Step(size)
}

func (s *script) describeFrame(tag wire.Tag, first []byte, size int) (lines []string) {
	switch {
	case tag >= wire.TagClientIdent && tag <= wire.TagWait || tag == wire.TagGoodbye || tag == wire.TagAck:
		frame, err := wire.ParseControl(tag, first)
		require.NoError(s.t, err)
		return []string{tag.String() + details(frame)}
	case tag == wire.TagBegin && s.shown["transfers"]:
		var f wire.Begin
		require.NoError(s.t, f.Parse(first))
		return []string{fmt.Sprintf("BEGIN %q tid=%d", s.sent[f.Header.Version].text, uint8(wire.TransferOf(&f.Header).TID))}
	case tag == wire.TagMessage && s.shown["transfers"]:
		var h wire.Header
		if require.NoError(s.t, h.Parse(first)); h.Kind == wire.KindFragment {
			framing := len(sim.Message(h, sim.Payload{{0}})) - 1
			return []string{fmt.Sprintf("fragment tid=%d bytes=%d", uint8(h.TID), max(size-framing, 0))}
		}
	case tag == wire.TagNotes && s.shown["notes"]:
		return s.describeNotes(first)
	}
	return nil
}

// describeNotes leaves out those that are not about room.
func (s *script) describeNotes(b []byte) (lines []string) {
	names := map[wire.Op]string{wire.OpGrant: "grant", wire.OpFull: "full", wire.OpAsk: "ask", wire.OpForget: "forget", wire.OpReturn: "return"}
	for len(b) > 0 {
		n, rest, err := wire.ParseNote(b)
		require.NoError(s.t, err)
		if b = rest; names[n.Op] != "" {
			lines = append(lines, strings.TrimSuffix(fmt.Sprintf("%s %v bytes=%d", names[n.Op], n.Level, n.Bytes), " bytes=0"))
		}
	}
	return lines
}

func details(frame wire.Control) string {
	switch f := frame.(type) {
	case *wire.Reconnect:
		return fmt.Sprintf(" global_seq=%d connect_seq=%d received=%d", f.GlobalSeq, f.ConnectSeq, f.Received)
	case *wire.ClientIdent:
		return fmt.Sprintf(" global_seq=%d", f.GlobalSeq)
	case *wire.ServerIdent:
		return fmt.Sprintf(" global_seq=%d", f.GlobalSeq)
	case *wire.Wait:
		return ""
	default:
		return " " + strings.ToLower(strings.Trim(fmt.Sprintf("%+v", f), "&{}"))
	}
}

func (s *script) printf(format string, args ...any) { fmt.Fprintf(&s.out, format+"\n", args...) }

func (s *script) Event(c *sim.Conn, event proto.Event) {
	if event.Kind != proto.Pong {
		s.printf("%s", describe(c, event))
	}
}

func (s *script) Received(c *sim.Conn, m *proto.Incoming) {
	verb, level := "delivers", ""
	if m.Discarded {
		verb = "discards"
	}
	if m.Header.Level != 0 {
		level = " " + m.Header.Level.String()
	}
	s.printf("%s: %s %q seq=%d%s", c.Node.Name, verb, s.sent[m.Header.Version].text, m.Header.Seq, level)
}

func (s *script) Refused(c *sim.Conn, refusal proto.Refusal) {
	s.printf("%s: refuses %q: %v", c.Node.Name, s.sent[refusal.TID].text, refusal.Err)
}
