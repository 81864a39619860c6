package interop

import (
	"bytes"
	"context"
	"errors"
	"net/netip"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/msgrtest"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

// Each race is staged by holding one end's handshake while the other's goes on. The
// monitor's log is the witness that the frame was sent or understood. The two ends
// share a port, so their hosts decide whose address is the greater.
func TestResetRetryAndWaitWithAPeerMonitor(t *testing.T) {
	needCeph(t)
	c := newCluster(t, "127.0.0.5", "none", "debug_ms = 20", "ms_initial_backoff = 0.01", "ms_max_backoff = 0.1", "ms_connection_ready_timeout = 600")
	c.startMonitor()

	t.Run("it tells us to wait", func(t *testing.T) {
		p := newPeerMonitor(c.in(t), "127.0.0.6")
		p.cutUnacknowledged()
		defer p.accepts.hold(t)()
		p.expectInLog("reconnect race detected, this connection loses", p.pingAndWait)
		p.checkResumed()
	})
	t.Run("it tells us to retry", func(t *testing.T) {
		p := newPeerMonitor(c.in(t), "127.0.0.7")
		p.cutUnacknowledged()
		p.accepts.refuse(t) // Each failed dial raises its connect seq.
		defer p.accepts.hold(t)()
		p.expectInLog("stale connect_seq", p.pingAndWait)
		p.checkResumed()
	})
	t.Run("we tell it to retry", func(t *testing.T) {
		p := newPeerMonitor(c.in(t), "127.0.0.8")
		p.cutUnacknowledged()
		letItOn := p.accepts.hold(t)
		p.reconnectsToLose.Store(2) // Each raises our connect seq.
		p.dials.shut()
		p.ping()
		p.dials.hold(t)()
		p.dials.hold(t)()
		defer p.dials.hold(t)()
		p.expectInLog("received session retry", func() { letItOn(); testenv.Receive(t, p.answers) })
		p.checkResumed()
	})
	t.Run("we reset it and tell it to wait", func(t *testing.T) {
		p := newPeerMonitor(c.in(t), "127.0.0.4")
		p.cutUnacknowledged()
		letItOn := p.accepts.hold(t)
		p.conn.MarkDown()
		p.dials.shut()
		p.conn = connect(t, p.messenger, c.monitor)
		letUsOn := p.dials.hold(t)
		p.expectInLog("received session reset", func() { p.expectInLog("received WAIT", letItOn) })
		letUsOn()
		p.pingAndWait()
		require.Empty(t, p.answers, "nothing of the old session is replayed")
	})
	t.Run("it resets us after a restart", func(t *testing.T) {
		p := newPeerMonitor(c.in(t), "127.0.0.9")
		c.killMonitor()
		c.startMonitor()
		p.expectInLog("no existing connection exists, reset", p.ping)
		eventually(t, "a remote reset", func() bool { return p.conn.Stats().RemoteResets == 1 })
		p.pingAndWait()
	})
}

// A peerMonitor is a messenger that has a lossless session with the cluster's monitor.
type peerMonitor struct {
	*cluster
	messenger *msgr.Messenger
	conn      *msgr.Conn
	answers   chan struct{}

	dials, accepts   gate
	cutAtAnswer      atomic.Bool
	reconnectsToLose atomic.Int32
}

func newPeerMonitor(c *cluster, host string) *peerMonitor {
	p := &peerMonitor{cluster: c, answers: make(chan struct{}, 16), dials: newGate(c.t), accepts: newGate(c.t)}
	monitor := netip.MustParseAddrPort(c.monitor)
	stack := msgrtest.NewFaulty(losingStack{&p.reconnectsToLose}, msgrtest.Plan{})
	p.messenger = newMessenger(c.t, stack, msgr.Config{
		Name: msgr.Mon(7), Policy: msgr.LosslessPeer,
		Dispatcher: msgr.Fast(msgr.DispatcherFunc(func(context.Context, *msgr.Message) error {
			if p.cutAtAnswer.Swap(false) {
				stack.Cut()
			}
			p.answers <- struct{}{}
			return nil
		})),
		Auth: []msgr.Auth{gatedAuth{msgr.AuthNone(), p.dials, p.accepts}},
	})
	_, err := p.messenger.Listen(netip.AddrPortFrom(netip.MustParseAddr(host), monitor.Port()).String())
	require.NoError(c.t, err)
	p.conn = connect(c.t, p.messenger, c.monitor)
	p.pingAndWait()
	return p
}

func (p *peerMonitor) ping() {
	require.NoError(p.t, p.conn.Send(patient(p.t), &msgr.Message{Type: typePing}))
}

func (p *peerMonitor) pingAndWait() {
	p.ping()
	testenv.Receive(p.t, p.answers)
}

// cutUnacknowledged cuts the socket before we acknowledge an answer. The monitor
// then dials, and finds the gate shut. We have nothing to send, and stand by.
func (p *peerMonitor) cutUnacknowledged() {
	p.accepts.shut()
	p.cutAtAnswer.Store(true)
	p.pingAndWait()
}

func (p *peerMonitor) expectInLog(phrase string, after func()) {
	p.t.Helper()
	before := p.logged("mon.a.log", phrase)
	after()
	eventually(p.t, "the monitor to log "+phrase, func() bool { return p.logged("mon.a.log", phrase) > before })
}

func (p *peerMonitor) checkResumed() {
	p.pingAndWait()
	require.Empty(p.t, p.answers, "no answer came twice")
	require.Zero(p.t, p.conn.Stats().RemoteResets)
}

// A gate, once shut, stops each handshake before it asks for a session.
type gate struct {
	isShut  *atomic.Bool
	waiting chan chan error
	ended   <-chan struct{}
}

func newGate(t *testing.T) gate {
	return gate{new(atomic.Bool), make(chan chan error), t.Context().Done()}
}

func (g gate) shut() { g.isShut.Store(true) }

func (g gate) pass() error {
	if !g.isShut.Load() {
		return nil
	}
	verdict := make(chan error, 1)
	select {
	case g.waiting <- verdict:
	case <-g.ended:
	}
	select {
	case err := <-verdict:
		return err
	case <-g.ended:
		return context.Canceled
	}
}

// hold waits for the next handshake, and returns what lets it on.
func (g gate) hold(t *testing.T) (release func()) {
	verdict := testenv.Receive(t, g.waiting)
	return func() { verdict <- nil }
}

func (g gate) refuse(t *testing.T) { testenv.Receive(t, g.waiting) <- errors.New("not yet") }

// A gatedAuth has a gate for each direction.
type gatedAuth struct {
	msgr.Auth
	dials, accepts gate
}

func (a gatedAuth) Client(ctx context.Context, peer msgr.AuthPeer) (msgr.ClientAuth, error) {
	client, err := a.Auth.Client(ctx, peer)
	return client, errors.Join(err, a.dials.pass())
}

func (a gatedAuth) Server(ctx context.Context, peer msgr.AuthPeer) (msgr.ServerAuth, error) {
	server, err := a.Auth.Server(ctx, peer)
	return server, errors.Join(err, a.accepts.pass())
}

// A losingStack is TCP whose dialled sockets hang up in place of a RECONNECT frame,
// so many times.
type losingStack struct{ left *atomic.Int32 }

func (s losingStack) Open(host msgr.Host) (msgr.Network, error) {
	network, err := tcp.Stack{}.Open(host)
	return losingNetwork{network, s.left}, err
}

type losingNetwork struct {
	msgr.Network
	left *atomic.Int32
}

func (n losingNetwork) Dial(loop *eventloop.Loop, to msgr.DialTarget, handler msgr.SocketHandler) msgr.ConnectedSocket {
	return losingSocket{n.Network.Dial(loop, to, handler), n.left}
}

type losingSocket struct {
	msgr.ConnectedSocket
	left *atomic.Int32
}

// reconnectPreamble is the tag, one segment, and its length with one IPv4 address.
var reconnectPreamble = []byte{11, 1, 80, 0, 0, 0}

func (s losingSocket) Write(out *chunkpool.List) error {
	for _, piece := range out.Pieces() {
		if bytes.Contains(piece.Bytes(), reconnectPreamble) && s.left.Add(-1) >= 0 {
			out.Reset()
			return s.CloseWrite()
		}
	}
	return s.ConnectedSocket.Write(out)
}
