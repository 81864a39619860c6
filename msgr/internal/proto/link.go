package proto

import (
	"errors"
	"fmt"
	"io"
	"time"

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

// A Link is the protocol on one socket. It has the bytes each way, and gives each frame to the part
// that it is for:
//
//	decoder ─┬→ handshake ─┬→ authentication
//	         ├→ renewal ───┘
//	         └→ the session, once open
type Link struct {
	config  *Config
	session *Session // nil until an accepted link finds one
	dialled bool
	phase   phase
	err     error
	ends    Ends
	peer    Peer

	enc encoder
	dec decoder
	// handshake is nil once the link has opened, and so is auth between renewals.
	handshake *handshake
	auth      *authentication
	renewal   renewal
	liveness  liveness
}

func newLink(config *Config, work *Workspace, now Time) *Link {
	l := &Link{
		config: config,
		enc:    encoder{output: output{work: work, bulkSize: config.BulkSize}, compressMin: config.CompressMin},
		dec:    decoder{work: work, bulkSize: config.BulkSize, maxMessage: -1},
	}
	l.handshake, l.auth = &handshake{link: l, deadline: now + config.HandshakeTimeout}, &authentication{link: l}
	l.renewal, l.liveness = renewal{link: l, lapse: Never}, liveness{link: l}
	return l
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
	l.handshake.sendBanner()
}

// SetWorkspace moves the link to another loop's workspace.
func (l *Link) SetWorkspace(work *Workspace) { l.enc.work, l.dec.work = work, work }

// Out returns the bytes for the socket. The driver removes what it writes.
func (l *Link) Out() *chunkpool.List { return &l.enc.out }

// Fill adds what is due to [Link.Out], up to a bound, and reports whether it
// stopped at that bound.
func (l *Link) Fill(now Time) (more bool) {
	if l.phase == phaseOpen {
		l.renewal.watchKey(now)
	}
	if l.phase == phaseOpen && l.renewal.unsent != nil {
		more = !l.renewal.write()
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

// verbatim reports whether the link neither seals nor compresses.
func (l *Link) verbatim() bool { return l.dec.cipher == nil && l.dec.compressor == nil }

// SetPaused says whether the driver has stopped reading. Meanwhile the peer's
// silence is our doing, and is not held against it.
func (l *Link) SetPaused(now Time, paused bool) { l.liveness.setPaused(now, paused) }

// Unblocked says that a full socket has taken more bytes. A throttled Ceph peer
// answers no keepalives, so this is its only sign of life.
func (l *Link) Unblocked(now Time) {
	if l.peer.IsCeph() {
		l.liveness.lastHeard = now
	}
}

// NeedsAuth reports whether the link is waiting for [Link.AnswerAuth].
func (l *Link) NeedsAuth() bool { return l.phase != phaseFailed && l.auth != nil && l.auth.step != nil }

// AuthStep returns the step that the link is waiting for.
func (l *Link) AuthStep() AuthStep { return *l.auth.step }

// AnswerAuth answers the link's AuthStep. An open link goes on reading meanwhile, and
// does not say NeedAuth for a step that follows from the answer.
func (l *Link) AnswerAuth(now Time, a AuthAnswer) {
	if l.phase == phaseFailed {
		return
	}
	if err := l.auth.takeAnswer(a); err != nil {
		if l.Renewing() {
			l.renewal.write() // It may have a refusal to tell.
		}
		l.Fail(now, err)
	}
}

// Renewing reports whether the link is open, and authenticating again.
func (l *Link) Renewing() bool { return l.phase == phaseOpen && l.auth != nil }

// Request returns what an accepted link asks for. It follows NeedSession.
func (l *Link) Request() *SessionRequest { return l.handshake.request }

// Deadline returns when Expire is next needed. A link that has a session is
// covered by the session's Deadline and Expire.
func (l *Link) Deadline() Time {
	switch l.phase {
	case phaseFailed:
		return Never
	case phaseOpen:
		return min(l.liveness.deadline(), l.renewal.deadline())
	default:
		return l.handshake.deadline
	}
}

// Expire does what is due.
func (l *Link) Expire(now Time) {
	var err error
	switch {
	case now < l.Deadline():
	case l.phase != phaseOpen:
		err = fmt.Errorf("%w: the handshake was still at the %v step after %v", ErrUnresponsive, l.phase, l.config.HandshakeTimeout)
	case now >= l.renewal.deadline() && now < l.liveness.silentAt():
		err = l.renewal.expire(now)
	default:
		err = l.liveness.expire(now)
	}
	if err != nil {
		l.Fail(now, err)
	}
}

// excuse puts off what the peer must do in time, by a pause of our own.
func (l *Link) excuse(now Time, pause time.Duration) {
	if h := l.handshake; h != nil {
		h.deadline = min(h.deadline+pause, now+l.config.HandshakeTimeout)
		return
	}
	l.liveness.excuse(now, pause)
	l.renewal.excuse(now, pause)
}

// Dialled reports whether we dialled the link's socket.
func (l *Link) Dialled() bool { return l.dialled }

// Silent reports whether the peer has yet to send its first byte.
func (l *Link) Silent() bool { return l.liveness.received == 0 }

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
	neverOpened := l.handshake != nil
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
	l.end(err)
	if l.session != nil {
		l.session.linkFailed(now, l, atEnd)
	}
}

// end ends the link without telling its session.
func (l *Link) end(err error) {
	if l.phase == phaseOpen {
		l.session.linkEnded()
	}
	l.phase, l.err = phaseFailed, err
	l.dec.release()
	l.enc.tail.rest.Reset()
}

func (l *Link) send(f wire.Control) {
	before := l.enc.out.Len()
	l.enc.control(wire.TagOf(f), wire.AppendControl(nil, f))
	l.enc.end()
	if l.handshake != nil {
		l.handshake.transcript.addSent(&l.enc.out, before)
	}
}

// sendAuth sends a frame of authentication: on an open link, at the next gap.
func (l *Link) sendAuth(f wire.Control) {
	if l.phase == phaseOpen {
		l.renewal.unsent = append(l.renewal.unsent, f)
	} else {
		l.send(f)
	}
}

func (l *Link) unexpected(tag wire.Tag) error {
	return wire.Malformed("unexpected %v frame at the %v step", tag, l.phase)
}

// open ends the handshake.
func (l *Link) open(now Time) {
	l.phase, l.handshake, l.auth = phaseOpen, nil, nil
	l.dec.maxMessage = l.config.MaxMessage
	l.dec.shrink()
	if compressionAbortsCeph(l) {
		l.enc.compressor = nil
	}
	l.liveness.start(now)
	l.renewal.schedule(now)
}
