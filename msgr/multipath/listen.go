package multipath

import (
	"errors"
	"fmt"
	"strings"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/lobby"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/replay"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath/internal/frame"
)

// maxPendingLinks bounds a listener's links that have yet to say what they are.
// One more takes the place of the oldest.
const maxPendingLinks = 4096

var errReplaced = errors.New("replaced by a later attempt")

// Listen implements [msgr.Network]. The address is "[stack://]host:port".
func (n *Network) Listen(addr string, accept func(msgr.ConnectedSocket)) (msgr.ServerSocket, error) {
	name, rest, ok := strings.Cut(addr, schemeMark)
	if !ok {
		name, rest = "", addr
	}
	name, err := n.options.stackNamed(name)
	if err != nil {
		return nil, fmt.Errorf("multipath: listen on %q: %w", addr, err)
	}
	limits := lobby.Limits{Places: maxPendingLinks, Timeout: n.options.ConnectTimeout}
	l := &listener{network: n, stack: name, accept: accept, lobby: lobby.New(n.host.Loops.Loops(), limits)}
	if l.ServerSocket, err = n.inner[name].Listen(rest, l.greet); err != nil {
		return nil, err
	}
	return l, nil
}

type listener struct {
	msgr.ServerSocket
	network *Network
	stack   string
	accept  func(msgr.ConnectedSocket)
	lobby   *lobby.Lobby
}

func (l *listener) Close() error {
	err := l.ServerSocket.Close()
	l.lobby.Close()
	return err
}

func (l *listener) greet(link msgr.ConnectedSocket) {
	l.lobby.On(link.Loop()).Enter(&pendingLink{listener: l, link: link})
}

// A pendingLink is the handler of an accepted link until its first bytes show
// whether it is a path or an ordinary client.
type pendingLink struct {
	listener *listener
	link     msgr.ConnectedSocket
	ticket   *lobby.Ticket // nil once its fate is decided
	hello    [frame.HelloSize]byte
	read     int
}

func (g *pendingLink) Admit(ticket *lobby.Ticket) {
	g.ticket = ticket
	g.link.SetHandler(g)
}

func (g *pendingLink) Evict(cause error) {
	if errors.Is(cause, lobby.ErrTimeout) {
		g.giveUp()
	} else {
		g.decide(g.link.Abort)
	}
}

func (g *pendingLink) Connected(error) {}
func (g *pendingLink) Writable()       {}

func (g *pendingLink) Readable() {
	if g.ticket == nil {
		return
	}
	n, err := g.link.Read(g.hello[g.read:])
	g.read += n
	switch {
	case errors.Is(err, msgr.ErrWouldBlock):
	case err != nil:
		g.giveUp()
	case !frame.HasMagic(g.hello[:g.read]):
		g.decide(g.acceptOrdinary)
	case g.read == len(g.hello):
		g.decide(g.acceptPath)
	}
}

// giveUp stops waiting for a hello. A client that has not begun one may be
// waiting for the server to speak, or may have said all that it has to.
func (g *pendingLink) giveUp() {
	if g.read < len(frame.Magic) {
		g.decide(g.acceptOrdinary)
	} else {
		g.decide(g.link.Abort)
	}
}

// decide takes the link out of the lobby, and to its fate.
func (g *pendingLink) decide(fate func()) {
	g.ticket.Leave()
	g.ticket = nil
	fate()
}

func (g *pendingLink) acceptOrdinary() { g.listener.accept(replay.Unread(g.link, g.hello[:g.read])) }

func (g *pendingLink) acceptPath() {
	hello, verdict := frame.ParseHello(&g.hello)
	if verdict != frame.Welcome {
		refuse(g.link, verdict)
		return
	}
	n := g.listener.network
	n.mu.Lock()
	s := n.accepted[hello.Token]
	opens := s == nil && hello.Open
	if opens {
		s = n.newSocket(g.link.Loop())
		s.token, n.accepted[hello.Token] = hello.Token, s
		n.register(s)
	}
	n.mu.Unlock()
	switch {
	case s == nil:
		refuse(g.link, frame.UnknownSocket)
	case opens:
		s.opener = g.link.Info()
		s.sit()
		s.admit(g.link, g.listener.stack, hello)
		g.listener.accept(s)
	default:
		n.busy.Add(1)
		s.bring(g.link, func() {
			s.admit(g.link, g.listener.stack, hello)
			n.busy.Done()
		})
	}
}

// refuse says why, if the link takes it at once, and closes the link.
func refuse(link msgr.ConnectedSocket, verdict frame.Verdict) {
	var reply chunkpool.List
	reply.Append(chunkpool.Lend(frame.AppendReply(nil, verdict), nil))
	_ = link.Write(&reply)
	reply.Reset()
	link.Close()
}

// bring takes a link to the socket's loop, following the socket if it moves,
// and calls arrived there.
func (s *socket) bring(link msgr.ConnectedSocket, arrived func()) {
	again := func() { s.bring(link, arrived) }
	switch t := s.home.Load(); {
	case t.loop != link.Loop():
		link.MoveTo(t.loop, again)
	case t.socket == nil:
		t.loop.Post(again)
	default:
		arrived()
	}
}

// admit answers a hello that has the socket's token.
func (s *socket) admit(link msgr.ConnectedSocket, stack string, hello frame.Hello) {
	switch {
	case s.stream.Over() || s.stream.Parting():
		refuse(link, frame.UnknownSocket)
	case hello.Attempt <= s.joined[hello.Slot]:
		refuse(link, frame.Stale)
	default:
		s.joined[hello.Slot] = hello.Attempt
		s.stream.Drop(hello.Slot, errReplaced)
		f := s.subflow(hello.Slot)
		if f == nil {
			f = &subflow{socket: s, slot: hello.Slot}
			s.subflows = append(s.subflows, f)
		}
		info := link.Info()
		f.path = Path{Stack: stack, Source: info.Remote.Addr(), Addr: info.Local.String()}
		f.join(link, frame.AppendReply(nil, frame.Welcome))
	}
}

// forgetRemoved drops the subflows that the dialler no longer has.
func (s *socket) forgetRemoved() {
	settings := s.stream.Settings()
	for _, f := range s.subflows {
		if !f.connected() && settings.Serial > 0 && settings.Slots&f.slot.Set() == 0 {
			s.removeSubflow(f)
		}
	}
}
