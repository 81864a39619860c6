package proto

import (
	"errors"
	"fmt"
	"io"
	"net/netip"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// A phase is how far a link has come.
//
//	unstarted → banner → hello → auth → signature → compression → ident → open
//
// Compression is skipped unless both banners offer it. Any phase can end in failed.
type phase uint8

const (
	phaseUnstarted phase = iota
	phaseBanner
	phaseHello
	phaseAuth
	phaseSignature
	phaseCompression
	phaseIdent
	phaseOpen
	phaseFailed
)

var phaseNames = [...]string{"dial", "banner", "hello", "authentication", "signature", "compression", "ident", "open", "failed"}

func (p phase) String() string { return phaseNames[p] }

// A Step is what a link needs from its driver next.
type Step uint8

const (
	// NeedInput asks for more bytes: into [Link.Bulk] if that is not empty,
	// and otherwise through Receive.
	NeedInput Step = iota
	// NeedAuth asks for [Link.AuthStep] to be run, and answered.
	NeedAuth
	// NeedSession asks for an accepted link to be given to [Session.Accept],
	// or to [Link.NoSession].
	NeedSession
	// NeedMemory asks for [Receiver.Need] to be met, at once.
	NeedMemory
	// NeedRoom says that the socket must not be read until the intake has changed. It
	// comes only with Ceph.
	NeedRoom
	// GotMessage offers [Link.Message].
	GotMessage
	// Changed says that the session may have events.
	Changed
	// Failed says that the link is over, for the reason in [Link.Err].
	Failed

	carryOn // never returned
)

// Ends are the addresses of a link's socket.
type Ends struct {
	Remote netip.AddrPort
	// Own is our address as a peer would dial it, or with no port if we do
	// not listen.
	Own wire.Addr
	// Messenger is what Own would be on the shared conn. It is set for a dial.
	Messenger wire.Addr
}

// Peer is what a link has learnt of the other end.
type Peer struct {
	Type     wire.EntityType
	ID       int64
	Addr     wire.Addr
	Features wire.Features
	Identity string
	GlobalID uint64
	Method   wire.AuthMethod
	Mode     wire.Mode
	// Compression is zero if there is none.
	Compression wire.CompressionMethod
	// Offer is zero for Ceph.
	Offer wire.Offer
	// Linux marks the kernel's Ceph client. It hangs up on a keepalive, and
	// leaves out the numbers of messages that it has revoked.
	Linux bool

	// wantsAcks marks a peer that keeps its messages until we acknowledge them,
	// though the session is lossy at our end.
	wantsAcks bool
}

// A Link is the protocol on one socket.
type Link struct {
	config  *Config
	session *Session // nil until an accepted link finds one
	dialled bool
	phase   phase
	err     error
	ends    Ends
	peer    Peer
	enc     encoder
	dec     decoder
	shake   *handshake // nil once open, but for renewals
	renewal renewal
	life    liveness
}

func newLink(config *Config, work *Workspace, now Time) *Link {
	return &Link{
		config:  config,
		enc:     encoder{output: output{work: work, bulkSize: config.BulkSize}, compressMin: config.CompressMin},
		dec:     decoder{work: work, bulkSize: config.BulkSize, maxMessage: -1},
		shake:   &handshake{deadline: now + config.HandshakeTimeout},
		renewal: renewal{lapse: Never},
	}
}

// NewAcceptedLink starts the protocol on a socket that a peer has dialled.
func NewAcceptedLink(config *Config, work *Workspace, now Time, ends Ends) *Link {
	l := newLink(config, work, now)
	l.Start(ends)
	return l
}

// Start starts the protocol on a link whose socket has connected.
func (l *Link) Start(ends Ends) {
	l.ends, l.phase = ends, phaseBanner
	if l.session != nil {
		l.session.id.learnEnds(ends)
	}
	l.sendBanner()
}

// SetWorkspace moves the link to another loop's workspace.
func (l *Link) SetWorkspace(work *Workspace) { l.enc.work, l.dec.work = work, work }

// Receive takes bytes from the socket, up to the first thing that needs the
// driver, and returns how many it used. Call it again with the rest, even if
// that is nothing, until it says NeedInput.
func (l *Link) Receive(now Time, b []byte) (n int, step Step) {
	var err error
	switch d := &l.dec; {
	case l.phase != phaseOpen:
		return l.receiveAny(now, b)
	case d.bundle.Left() > 0:
		d.nextBundled()
		step, err = l.session.receiveMessage(now)
	case len(b) == 0 && d.between():
		return 0, NeedInput
	default:
		if n = d.takeWhole(b); n == 0 {
			return l.receiveAny(now, b)
		}
		l.life.heard(now, n)
		step, err = l.session.receive(now, l)
	}
	if err != nil {
		l.Fail(now, err)
		return n, Failed
	}
	if step == carryOn {
		step = Changed
	}
	return n, step
}

// Unread returns how many bytes the link has taken whose messages it has yet to offer.
func (l *Link) Unread() int { return l.dec.bundle.Left() }

// Drained reports whether the link is open and between frames, so that without more bytes
// Receive would only ask for some.
func (l *Link) Drained() bool { return l.phase == phaseOpen && l.Unread() == 0 && l.dec.between() }

func (l *Link) receiveAny(now Time, b []byte) (n int, step Step) {
	l.dec.input.in = b
	for step = carryOn; step == carryOn; {
		if l.phase == phaseOpen {
			step = l.stepOpen(now)
		} else {
			step = l.stepHandshake(now)
		}
	}
	if n = len(b) - len(l.dec.input.in); n > 0 {
		l.life.heard(now, n)
	}
	l.dec.input.in = nil
	return n, step
}

func (l *Link) stepOpen(now Time) (step Step) {
	result, err := decodedFrame, error(nil)
	if l.Unread() == 0 {
		result, err = l.dec.next()
	}
	switch {
	case err != nil:
	case l.Unread() > 0:
		l.dec.nextBundled()
		step, err = l.session.receiveMessage(now)
	case result == decodedNothing:
		step = NeedInput
	case result == decodedAborted:
		step = carryOn
		l.session.Receiver.pauses.cancel()
	case result == decodedNeed:
		l.startPayload(now)
		step, err = l.session.Receiver.needMemory()
	case l.dec.preamble.Tag.IsAuth() && l.canRenew():
		step, err = l.receiveRenewal(now)
	default:
		if l.dec.preamble.Tag == wire.TagBegin {
			l.startPayload(now)
		}
		step, err = l.session.receive(now, l)
	}
	if err != nil {
		l.Fail(now, err)
		return Failed
	}
	return step
}

// Message returns the message that Receive has just offered. The driver takes over its Body
// and Landed, or else releases it.
func (l *Link) Message() *Incoming { return &l.dec.message }

// Bulk returns the buffer that the next bytes belong in, if there is one. It is
// borrowed. Report what is put there with [Link.Filled].
func (l *Link) Bulk() chunkpool.Buf {
	if l.dec.stage != stageBody {
		return chunkpool.Buf{}
	}
	return l.dec.body.Slice(l.dec.filled, l.dec.bodySize)
}

// Filled says that the first n bytes of [Link.Bulk] have been filled.
func (l *Link) Filled(now Time, n int) {
	if n > 0 {
		l.dec.advance(n)
		l.life.heard(now, n)
	}
}

// Out returns the bytes for the socket. The driver removes what it writes.
func (l *Link) Out() *chunkpool.List { return &l.enc.out }

// Fill adds what is due to [Link.Out], up to a bound, and reports whether it
// stopped at that bound.
func (l *Link) Fill(now Time) (more bool) {
	if l.phase == phaseOpen {
		l.watchKey(now)
	}
	if l.phase == phaseOpen && l.renewal.unsent != nil {
		more = !l.writeRenewal()
	}
	if l.phase == phaseOpen && !more {
		more = l.session.fill(now, l)
	}
	l.enc.end()
	return more
}

// SetWriteCopies tells a link that its socket keeps no reference to what it takes. Only then
// does a ticket's memory reach the socket. Otherwise it is copied as it is encoded.
func (l *Link) SetWriteCopies() { l.enc.socketCopies = true }

// plain reports whether the link neither seals nor compresses.
func (l *Link) plain() bool { return l.dec.cipher == nil && l.dec.compressor == nil }

// Silent reports whether the peer has yet to send its first byte.
func (l *Link) Silent() bool { return l.life.received == 0 }

// Peer returns what is known of the other end so far.
func (l *Link) Peer() *Peer { return &l.peer }

// Session returns the link's session, or nil if it has none yet.
func (l *Link) Session() *Session { return l.session }

// Started reports whether the link has had a socket.
func (l *Link) Started() bool { return l.phase != phaseUnstarted }

// Err returns the reason why the link failed, or nil.
func (l *Link) Err() error { return l.err }

// Graceful reports whether a failed link's socket should be closed in good
// order, after a last try to write [Link.Out], which may say why.
func (l *Link) Graceful() bool {
	neverOpened := l.shake != nil && l.renewal.step == renewalIdle
	return neverOpened || l.session != nil && l.session.closing.step == flushing || errors.Is(l.err, ErrAuth) || errors.Is(l.err, ErrPeerClosed)
}

// Fail ends the link, and tells its session. It does nothing the second time.
func (l *Link) Fail(now Time, err error) {
	if l.phase == phaseFailed {
		return
	}
	atEnd := errors.Is(err, io.EOF)
	switch {
	case l.phase != phaseOpen && l.phase != phaseUnstarted && atEnd:
		err = fmt.Errorf("the peer hung up during the handshake, at the %v step: %w", l.phase, err)
	case atEnd:
		err = fmt.Errorf("the peer hung up: %w", err)
	}
	l.abandon(err)
	if l.session != nil {
		l.session.linkFailed(now, l, atEnd)
	}
}

// abandon ends the link without telling its session.
func (l *Link) abandon(err error) {
	if l.phase == phaseOpen {
		l.session.closed()
	}
	l.phase, l.err = phaseFailed, err
	l.dec.release()
	l.enc.tail.rest.Reset()
}

func (l *Link) send(f wire.Control) {
	before := l.enc.out.Len()
	l.enc.control(wire.TagOf(f), wire.AppendControl(nil, f))
	l.enc.end()
	l.shake.recordSent(&l.enc.out, before)
}

// open ends the handshake.
func (l *Link) open(now Time) {
	l.phase, l.shake = phaseOpen, nil
	l.dec.maxMessage = l.config.MaxMessage
	l.dec.shrink()
	l.spareCephsThrottle()
	l.life.start(now, l.config.Liveness, &l.peer)
	l.life.probe = newCephProbe(l)
	l.scheduleRenewal(now)
}
