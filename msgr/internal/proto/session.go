package proto

import (
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// State is what a session is doing about its link.
//
//	             ┌───────────── Backoff ◀──┐
//	             ▼                         │ fault, and a reason to dial
//	Standby → Dialling ───────▶ Open ──────┤
//	   ▲                                   │ fault, and none
//	   └───────────────────────────────────┘
//
// A link from the peer takes any state to Open, and any state can end in Closed.
// A lossy session ends at its first fault.
type State uint8

// The states.
const (
	Standby State = iota
	Dialling
	Backoff
	Open
	Closed
)

func (s State) String() string {
	return [...]string{"standby", "dialling", "backoff", "open", "closed"}[s]
}

// EventKind says what happened to a session.
type EventKind uint8

// The kinds of event.
const (
	Connected   EventKind = iota // by our dial
	Accepted                     // by the peer's
	Interrupted                  // a lossless session has lost its link
	Refused                      // a dial was turned away
	RemoteReset                  // the peer lost the session, and a new one begins
	Ended
	Pong
	DialFailed    // a lossless session's dial came to nothing, and was not turned away
	Overloaded    // the calls in Unacked were nested too deeply to wait for the peer's room
	Unsupported   // the messages in Unacked are of a kind that the peer does not know
	PeerGoingAway // the peer will run no new calls that come by this link
)

func (k EventKind) String() string {
	return [...]string{"connected", "accepted", "interrupted", "refused", "remote-reset", "ended", "pong", "dial-failed", "overloaded", "unsupported", "peer-going-away"}[k]
}

// An Event is something that the driver or the application should know.
type Event struct {
	Kind EventKind
	// Err is the cause. It is nil for an Ended session that has drained.
	Err error
	// Resumed says that a session that was open before is open again.
	Resumed bool
	// Unacked are the messages that a RemoteReset or Ended gave up, in the
	// order that they were or would have been sent. The driver takes them over.
	Unacked []*Envelope
	// Sent is when the keepalive that a Pong answers was sent.
	Sent Time
}

// A Session is a conn's state. It has at most one link at a time.
type Session struct {
	config  *Config
	work    *Workspace
	calling func() bool
	policy  Policy
	state   State
	link    *Link
	events  []Event

	// own and target name the two ends for as long as the session lives,
	// whatever addresses later sockets have.
	own, target wire.Addr
	route       uint64
	// wantType is the type of peer that a dial must find, or zero.
	wantType wire.EntityType
	// inbound marks a session that only the peer can find, so we never dial.
	inbound bool
	// peerRedials says that the peer will dial us if it has something to send.
	peerRedials bool
	claim       claim
	naming      naming

	peer Peer

	clientCookie, serverCookie wire.Cookie
	// confirmed says that the peer is known to hold both cookies. Until then
	// we send it no message, so the cookies can be dropped with nothing lost.
	confirmed     bool
	announced     bool // the application has been told of these cookies' session
	connectSeq    wire.ConnectSeq
	peerGlobalSeq wire.GlobalSeq

	backoff   time.Duration
	redialAt  Time
	expiresAt Time
	lastErr   error

	flow
	opened  bool // there has been an open link, so peer is known
	closing closeStep
	// goingAwayDue says that the peer has yet to be told, on this link.
	goingAway, goingAwayDue bool
}

// Route describes whom a new session dials.
type Route struct {
	// Name is zero for the one shared conn to a literal address. Otherwise it
	// tells this conn from any other that we have with the peer.
	Name uint64
	// Nonce is the peer's, if it is known.
	Nonce wire.Nonce
	// Type is what the peer must be, or zero.
	Type wire.EntityType
	// Policy applies until the peer has said what it is.
	Policy Policy
	// Delay puts off the first dial.
	Delay time.Duration
}

// NewSession returns a session that waits for [Session.Dial] or [Session.Accept]. It counts
// what arrives in the intake, where the driver releases it. Calling reports whether the
// driver waits for the answer to a call.
func NewSession(config *Config, work *Workspace, now Time, intake *room.Intake, calling func() bool) *Session {
	return &Session{
		config: config, work: work, calling: calling, redialAt: Never, expiresAt: now + config.Expiry,
		flow: flow{ackAt: Never, intake: intake},
	}
}

// Dial starts a new session from our end.
func (s *Session) Dial(now Time, to Route) {
	s.route, s.target.Nonce, s.wantType, s.policy = to.Name, to.Nonce, to.Type, to.Policy
	s.state, s.redialAt = Backoff, now+to.Delay
	s.Expire(now)
}

// Mirror opens the session to itself, on a link that must be given back its own
// output.
func (s *Session) Mirror(now Time, own wire.Addr) {
	c := s.config
	l := newLink(c, s.work, now)
	l.session, l.dialled = s, true
	l.peer = Peer{
		Type: c.Type, ID: c.ID, Addr: own, Features: c.Features, Mode: wire.ModeCRC,
		Offer: wire.Offer{Extensions: c.Extensions, Window: c.Window, MaxMessage: uint64(c.MaxMessage), Liveness: c.Liveness},
	}
	l.enc.noChecksum, l.dec.noChecksum = true, true
	s.policy, s.confirmed = Policy{Lossy: true}, true
	s.open(now, l)
}

// State returns the session's state.
func (s *Session) State() State { return s.state }

// Link returns the link that the session is using, or nil.
func (s *Session) Link() *Link { return s.link }

// Peer returns the peer as of the last open link.
func (s *Session) Peer() *Peer { return &s.peer }

// Opened reports whether the session has ever had an open link.
func (s *Session) Opened() bool { return s.opened }

// Lossless reports whether the session survives a fault.
func (s *Session) Lossless() bool { return !s.policy.Lossy }

// HasEvents reports whether NextEvent has one.
func (s *Session) HasEvents() bool { return len(s.events) > 0 }

// NextEvent takes the oldest event.
func (s *Session) NextEvent() (Event, bool) {
	if len(s.events) == 0 {
		return Event{}, false
	}
	event := s.events[0]
	if s.events = s.events[1:]; len(s.events) == 0 {
		s.events = nil
	}
	return event, true
}

func (s *Session) emit(event Event) { s.events = append(s.events, event) }

// Deadline returns when Expire is next needed.
func (s *Session) Deadline() Time {
	switch s.state {
	case Open:
		return min(s.link.Deadline(), s.ackAt, s.link.grants.returnAt)
	case Dialling:
		return min(s.link.Deadline(), s.expiresAt)
	case Standby, Backoff:
		return min(s.redialAt, s.expiresAt)
	default:
		return Never
	}
}

// DeadlineBefore is Deadline for a driver whose timer is set already, from an earlier call.
// It returns that time unless the deadline has come sooner. As a rule it is much cheaper,
// since traffic only ever puts off a link's heartbeat and its limit on silence.
func (s *Session) DeadlineBefore(set Time) Time {
	if l := s.link; s.state == Open && set != Never && l.timed {
		return min(set, s.ackAt, l.grants.returnAt, l.renewal.deadline())
	}
	if s.state == Open {
		s.link.timed = s.peer.Has(wire.ExtLevels) && !s.link.paused
	}
	return min(set, s.Deadline())
}

// Expire does what is due.
func (s *Session) Expire(now Time) {
	switch {
	case s.state == Closed:
	case s.state != Open && now >= s.expiresAt:
		err := fmt.Errorf("%w: no socket to the peer for %v", ErrExpired, s.config.Expiry)
		if s.lastErr != nil {
			err = fmt.Errorf("%w: %w", err, s.lastErr)
		}
		s.End(err)
	case s.link != nil:
		if now >= s.ackAt {
			s.ackDue, s.ackAt = true, Never
		}
		if g := &s.link.grants; s.state == Open && now >= g.returnAt {
			g.returnDue, g.returnAt = true, Never
		}
		s.link.Expire(now)
	case now >= s.redialAt:
		s.dial(now)
	}
}

// Excuse puts off every deadline that the peer must meet, because we ourselves did not
// run for so long.
func (s *Session) Excuse(now Time, pause time.Duration) {
	s.expiresAt = min(s.expiresAt+pause, now+s.config.Expiry)
	switch l := s.link; {
	case l == nil:
	case l.phase != phaseOpen:
		l.shake.deadline = min(l.shake.deadline+pause, now+s.config.HandshakeTimeout)
	default:
		l.lastHeard, l.payloadSince = min(l.lastHeard+pause, now), min(l.payloadSince+pause, now)
		l.excuseRenewal(now, pause)
	}
}

func (s *Session) dial(now Time) {
	s.state, s.link = Dialling, newLink(s.config, s.work, now)
	s.link.session, s.link.dialled = s, true
}

func (s *Session) learnEnds(ends Ends) {
	if !s.own.Endpoint.IsValid() {
		s.own = ends.Own
		s.target.Type, s.target.Endpoint = wire.AddrMsgr2, ends.Remote
	}
}

// canDial reports whether it is for us to bring the session back. A server
// leaves that to the peer, unless it dialled a peer that will not.
func (s *Session) canDial() bool { return !s.inbound && (!s.policy.Server || !s.peerRedials) }

// AwaitsDial reports whether the session has no link, and only the peer can give it one.
func (s *Session) AwaitsDial() bool { return s.state == Standby && s.opened && !s.canDial() }

// open makes l the session's open link.
func (s *Session) open(now Time, l *Link) {
	if s.link != l {
		s.dropLink(ErrYielded)
	}
	l.session, s.link, s.state = s, l, Open
	l.open(now)
	s.peer, s.opened, s.lastErr = l.peer, true, nil
	s.restartFlow(l)
	s.goingAwayDue = s.goingAway
	kind := Accepted
	if l.dialled {
		kind = Connected
	}
	s.emit(Event{Kind: kind, Resumed: s.announced})
	s.announced = true
}

// dropLink gives up the link without calling that a fault.
func (s *Session) dropLink(cause error) {
	if s.link != nil {
		s.link.abandon(cause)
		s.link = nil
	}
}

// linkFailed decides what follows a fault.
func (s *Session) linkFailed(now Time, l *Link, atEnd bool) {
	if l != s.link {
		return
	}
	err, wasOpen := l.err, s.state == Open
	s.link, s.lastErr = nil, err
	switch {
	case wasOpen:
	case permanent(err) || errors.Is(err, syscall.ECONNREFUSED):
		s.emit(Event{Kind: Refused, Err: err})
	case s.Lossless() && !errors.Is(err, ErrYielded):
		s.emit(Event{Kind: DialFailed, Err: err})
	}
	switch {
	case s.closing == saidGoodbye && (atEnd || s.Lossless()):
		s.End(nil)
		return
	// A message that is too large would be replayed for ever.
	case s.policy.Lossy, errors.Is(err, ErrTooLarge), errors.Is(err, ErrPeerClosed), permanent(err) && !s.opened:
		s.End(err)
		return
	case wasOpen:
		s.expiresAt = now + s.config.Expiry
		s.emit(Event{Kind: Interrupted, Err: err})
	case permanent(err):
		s.backoff = s.config.MaxBackoff // The peer may be between keys.
	}
	s.rest(now, wasOpen)
}

// rest leaves the session without a link, until there is a reason to dial.
func (s *Session) rest(now Time, wasOpen bool) {
	switch {
	case s.closing != notClosing && s.idle():
		s.End(nil)
	case s.opened && !s.canDial():
		s.state, s.redialAt = Standby, Never
	case wasOpen && s.policy.Standby && s.peerRedials && !s.named() && s.idle():
		// Look for the peer once before expiry, so that only one that has
		// gone is reported.
		s.state, s.redialAt = Standby, now+s.config.Expiry/2
	default:
		s.state, s.redialAt = Backoff, now+s.nextBackoff()
	}
}

// nextBackoff returns the wait before the next dial. The first after messages
// have got through is nothing; then it doubles, less up to half for jitter.
func (s *Session) nextBackoff() time.Duration {
	wait := s.backoff
	s.backoff = min(max(2*wait, s.config.MinBackoff), s.config.MaxBackoff)
	return wait - time.Duration(s.config.Random()%uint64(wait/2+1))
}

// Wake dials from standby, because something waits for the peer.
func (s *Session) Wake(now Time) {
	if s.state == Standby && s.opened && s.canDial() {
		s.state, s.redialAt = Backoff, now+s.nextBackoff()
	}
}

// End closes the session, and gives up its messages. It does nothing the second
// time.
func (s *Session) End(cause error) {
	if s.state == Closed {
		return
	}
	if cause == nil {
		s.dropLink(ErrPeerClosed)
	} else {
		s.dropLink(cause)
	}
	s.state = Closed
	s.emit(Event{Kind: Ended, Err: cause, Unacked: s.surrender()})
}

// forget drops the cookies, because the peer has no session by them. If the
// session was in use that is a remote reset, and nothing of it may reach the
// next one.
func (s *Session) forget() {
	if s.confirmed {
		s.emit(Event{Kind: RemoteReset, Err: ErrPeerRestart, Unacked: s.surrender()})
		s.renumber()
	}
	s.announced = s.announced && !s.confirmed
	s.clientCookie, s.serverCookie, s.confirmed = 0, 0, false
	s.connectSeq, s.peerGlobalSeq = 0, 0
}

func (s *Session) newCookie() wire.Cookie { return wire.Cookie(s.config.Random() | 1) }

// closeStep is how far a graceful close has come.
type closeStep uint8

const (
	notClosing closeStep = iota
	draining
	saidGoodbye
)

// GoAway tells the peer to start no more calls.
func (s *Session) GoAway() { s.goingAway, s.goingAwayDue = true, true }

// Drain ends the session once everything queued has been delivered. Queue
// nothing afterwards.
func (s *Session) Drain() {
	s.closing = max(s.closing, draining)
	if s.state != Open && s.idle() {
		s.End(nil)
	}
}

// WroteAll reports whether the socket's writing half should be closed once
// [Link.Out] is empty.
func (s *Session) WroteAll() bool { return s.closing == saidGoodbye }

// Delivered reports whether the peer is known to have every message that was
// written to it. Over a lossy session that is known only if it has replied since.
func (s *Session) Delivered() bool { return s.acked == s.outSeq }
