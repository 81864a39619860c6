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
	// NeedMemory asks for a buffer of [Link.Need] bytes, through [Link.Provide], at once.
	// The intake has room for it.
	NeedMemory
	// NeedRoom says that the socket must not be read until the intake has changed. It
	// never comes with ExtLevels.
	NeedRoom
	// GotMessage offers [Link.Message].
	GotMessage
	// GotBundle says that Receive has messages to offer, without more bytes.
	GotBundle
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
	// Offer is zero for Ceph. Its Extensions are those that both ends have.
	Offer wire.Offer
	// Linux marks the kernel's Ceph client. It hangs up on a keepalive, and
	// leaves out the numbers of messages that it has revoked.
	Linux bool

	// wantsAcks marks a peer that keeps its messages until we acknowledge them,
	// though the session is lossy at our end.
	wantsAcks bool
}

// Has reports whether both ends use the extension.
func (p *Peer) Has(ext wire.Extensions) bool { return p.Offer.Extensions&ext != 0 }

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

	// These are for ExtLevels.
	grants grants
	offers offers
	pacer  pacer
	// arriving has the peer's messages that are partly here.
	lastTransfer wire.TransferID
	arriving     []incoming
	// abandoned are the transfers that the peer must be told will never end.
	abandoned []wire.TransferID
	// transfers counts ours that are partly sent.
	transfers uint8

	// Without it, admittedAt is the level of the peer's last message, or of the one being
	// read if that has been admitted.
	admittedAt wire.Level
	admitted   bool

	pulse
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
		l.session.learnEnds(ends)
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
	switch d, frame := &l.dec, l.dec.whole(b); {
	case l.phase != phaseOpen:
		return l.receiveAny(now, b)
	case l.Unread() > 0:
		d.nextBundled()
		step, err = l.session.receiveMessage(now, l)
	case frame != nil && d.preamble.Tag == wire.TagMessage && d.wholeMessage(frame):
		n, l.lastHeard = len(frame), now
		step, err = l.session.receiveMessage(now, l)
	case frame != nil && d.preamble.Tag == wire.TagBundle && d.wholeBundle(frame):
		n, l.lastHeard = len(frame), now
		step, err = GotBundle, l.session.receiveBundle(l)
	case len(b) == 0 && d.between():
		return 0, NeedInput
	default:
		return l.receiveAny(now, b)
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

// Drained reports whether the link is open and between frames, so that without more bytes
// Receive would only ask for some.
func (l *Link) Drained() bool { return l.phase == phaseOpen && l.Unread() == 0 && l.dec.between() }

func (l *Link) receiveAny(now Time, b []byte) (n int, step Step) {
	l.dec.in = b
	for step = carryOn; step == carryOn; {
		if l.phase == phaseOpen {
			step = l.stepOpen(now)
		} else {
			step = l.stepHandshake(now)
		}
	}
	if n = len(b) - len(l.dec.in); n > 0 {
		l.heard(now, n)
	}
	l.dec.in = nil
	return n, step
}

func (l *Link) stepOpen(now Time) Step {
	result, err := l.dec.next()
	switch {
	case err != nil:
	case result == decodedNothing:
		return NeedInput
	case result == decodedNeed:
		var step Step
		if step, err = l.session.needMemory(l); err == nil {
			return step
		}
	case l.dec.preamble.Tag.IsAuth() && l.canRenew():
		var step Step
		if step, err = l.receiveRenewal(now); err == nil {
			return step
		}
	default:
		var step Step
		if step, err = l.session.receive(now, l); err == nil {
			return step
		}
	}
	l.Fail(now, err)
	return Failed
}

// Message returns the message that Receive has just offered. The driver takes
// over its Body and Landed, and must set them to zero.
func (l *Link) Message() *Incoming { return &l.dec.message }

// Need returns the size of the buffer that the link is asking for.
func (l *Link) Need() int { return l.dec.need }

// Provide takes over the buffer that the link asked for.
func (l *Link) Provide(now Time, b chunkpool.Buf) {
	if in := l.unprovided(); in != nil {
		in.body = b.Slice(b.Len()-in.size-l.slack(), b.Len())
	} else {
		l.dec.provide(b)
	}
	l.startPayload(now)
}

// HoldsMemory reports whether a provided buffer has yet to become a message.
func (l *Link) HoldsMemory() bool { return l.dec.body.Len() > 0 || len(l.arriving) > 0 }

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
		l.heard(now, n)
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
	return neverOpened || errors.Is(l.err, ErrAuth) || errors.Is(l.err, ErrPeerClosed)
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
		for i := range l.arriving {
			l.session.abandonArrival(&l.arriving[i])
		}
		l.arriving = nil
		l.session.intake.Revoke()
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
	l.startPulse(now)
	l.scheduleRenewal(now)
}
