package sim_test

import (
	"flag"
	"fmt"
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
//	send FROM TO TEXT          send, and connect if need be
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
	t       *testing.T
	out     strings.Builder
	holds   []string // "FROM TAG"
	held    map[*sim.End]bool
	greeted map[*sim.End]bool
}

func runScript(t *testing.T, text string) string {
	pool, err := chunkpool.New(chunkpool.Config{Debug: true})
	require.NoError(t, err)
	s := &script{t: t, held: map[*sim.End]bool{}, greeted: map[*sim.End]bool{}}
	s.World = sim.NewWorld(rand.New(rand.NewPCG(1, 1)), pool.NewCache(), s)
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
		s.node(args[0]).Connect(s.node(args[1])).Send(wire.Header{Priority: 127}, []byte(args[2]), nil, nil)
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
	n, err := strconv.ParseUint(value, 10, 64)
	require.NoError(s.t, err)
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
		}[field] = n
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
	if tag >= wire.TagClientIdent && tag <= wire.TagWait || tag == wire.TagGoodbye || tag == wire.TagAck {
		frame, err := wire.ParseControl(tag, first)
		require.NoError(s.t, err)
		s.printf("#%d %s -> %s %v%s", e.Socket, e.To.Name, e.Node.Name, tag, details(frame))
	}
	e.Step(size)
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
	s.printf("%s: delivers %q seq=%d", c.Node.Name, m.Segments[0], m.Header.Seq)
}

func (*script) Finished(*sim.Conn, *proto.Envelope) {}
