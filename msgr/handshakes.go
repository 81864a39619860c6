package msgr

import (
	"errors"
	"sync/atomic"

	"github.com/rs/zerolog"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/lobby"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
)

// waitingPerHandshake is how many accepted sockets may wait for each place
// among the handshakes. A waiting one costs us only its descriptor.
const waitingPerHandshake = 16

// handshakes are one loop's sockets that have no conn: those that it has accepted, and its scouts.
type handshakes struct {
	worker *worker
	room   *lobby.Room
	// tickets has the accepted sockets whose handshake has begun.
	tickets map[*socket]*lobby.Ticket
	scouts  map[*socket]struct{}

	rejected, probes atomic.Uint64
}

func (h *handshakes) init(w *worker) {
	config := &w.messenger.config
	limits := lobby.Limits{Places: config.MaxHandshakes, Waiting: waitingPerHandshake * config.MaxHandshakes, Timeout: config.HandshakeTimeout}
	h.worker, h.room = w, lobby.NewRoom(w.loop, limits.Share(config.Loops))
	h.tickets, h.scouts = map[*socket]*lobby.Ticket{}, map[*socket]struct{}{}
}

// accept takes a socket from a listener.
func (h *handshakes) accept(stream ConnectedSocket) {
	g := &guest{handshakes: h, stream: stream}
	stream.SetHandler(g)
	g.ticket = h.room.Enter(g)
}

// adopt takes in a socket that has come from another loop to find its conn.
func (h *handshakes) adopt(s *socket) {
	s.worker = h.worker
	s.link.SetWorkspace(h.worker.workspace)
	// Its deadline may have passed in a pause of our own.
	left := max(s.link.Deadline()-h.worker.now(), h.worker.messenger.config.HandshakeTimeout/4)
	h.room.Readmit(&guest{handshakes: h, stream: s.stream, socket: s}, left)
}

// disown lets go of s, if it is still among the handshakes.
func (h *handshakes) disown(s *socket) {
	h.tickets[s].Leave()
	delete(h.tickets, s)
	delete(h.scouts, s)
}

func (h *handshakes) dropAll() {
	h.room.Close()
	for s := range h.scouts {
		s.fail(errMessengerClosed)
	}
}

// failed reports a socket that has ended with no conn. One that hangs up without a word is a
// probe, such as a load balancer's, and like a peer's scout is no cause for alarm.
func (h *handshakes) failed(s *socket) {
	switch cause := s.link.Err(); {
	case s.scout != nil:
		s.scout.report()
	case hungUp(cause) && (s.link.Silent() || s.link.FromScout()):
		h.probes.Add(1)
	default:
		h.reject(s.stream.Info(), cause)
	}
}

func (h *handshakes) reject(info SocketInfo, cause error) {
	if errors.Is(cause, proto.ErrYielded) || errors.Is(cause, ErrClosed) {
		return
	}
	h.rejected.Add(1)
	level := zerolog.WarnLevel
	if hungUp(cause) {
		level = zerolog.InfoLevel // The peer knows why.
	}
	h.worker.messenger.log.WithLevel(level).Stringer("peer", info.Remote).Str("stack", info.Stack).Err(cause).Msg("socket rejected")
	if h.worker.tracing {
		h.worker.trace(Trace{Kind: TraceRejected, Remote: info.Remote, Err: cause})
	}
}

// A guest is an accepted stream as the lobby sees it. It is the stream's handler
// while that waits in line.
type guest struct {
	handshakes *handshakes
	stream     ConnectedSocket
	ticket     *lobby.Ticket
	socket     *socket // nil until it is first admitted
}

func (g *guest) Connected(error) {}
func (g *guest) Writable()       {}
func (g *guest) Readable()       { g.ticket.Spoke() }

func (g *guest) Admit(ticket *lobby.Ticket) {
	fresh := g.socket == nil
	if fresh {
		g.socket = acceptSocket(g.handshakes.worker, g.stream)
	}
	g.handshakes.tickets[g.socket] = ticket
	g.stream.SetHandler(g.socket)
	if fresh {
		g.socket.settle()
	}
}

func (g *guest) Evict(cause error) {
	if errors.Is(cause, lobby.ErrClosed) {
		cause = errMessengerClosed
	}
	switch s := g.socket; {
	case s == nil:
		g.handshakes.reject(g.stream.Info(), cause)
		g.stream.Abort()
	case errors.Is(cause, lobby.ErrTimeout):
		s.link.Expire(s.link.Deadline()) // The link says how far it came.
		s.settle()
	default:
		s.fail(cause)
	}
}
