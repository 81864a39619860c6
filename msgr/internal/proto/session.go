package proto

import (
	"cmp"
	"errors"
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

// A Session is a conn's state. It has at most one link at a time.
type Session struct {
	Sender   Sender
	Receiver Receiver

	config *Config
	work   *Workspace
	calls  Calls
	state  State
	// lastLink is link, or else the last that was open, whose output may outlast it.
	link, lastLink *Link
	events         events

	id      identity
	redial  redial
	closing closing
	control control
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

// NewSession returns a session that waits for [Session.Dial] or [Session.Accept].
func NewSession(config *Config, work *Workspace, now Time, intake *room.Intake, calls Calls) *Session {
	return &Session{
		Sender: Sender{work: work}, Receiver: Receiver{config: config, intake: intake, acks: acks{at: Never}},
		config: config, work: work, calls: calls, redial: redial{at: Never, expiresAt: now + config.Expiry},
	}
}

// Dial starts a new session from our end.
func (s *Session) Dial(now Time, to Route) {
	s.id.route, s.id.target.Nonce, s.id.wantType, s.id.policy = to.Name, to.Nonce, to.Type, to.Policy
	s.state, s.redial.at = Backoff, now+to.Delay
	s.Expire(now)
}

// OpenToSelf opens the session on a link that must be given back its own output.
func (s *Session) OpenToSelf(now Time, own wire.Addr) {
	c := s.config
	l := newLink(c, s.work, now)
	l.session, l.dialled = s, true
	l.peer = Peer{Type: c.Type, ID: c.ID, Addr: own, Features: c.Features, Mode: wire.ModeCRC, Offer: c.offer()}
	l.enc.noChecksum, l.dec.noChecksum = true, true
	s.id.policy, s.id.confirmed = Policy{Lossy: true}, true
	s.open(now, l)
}

// State returns the session's state.
func (s *Session) State() State { return s.state }

// Link returns the link that the session is using, or nil.
func (s *Session) Link() *Link { return s.link }

// Peer returns the peer as of the last open link.
func (s *Session) Peer() *Peer { return &s.id.peer }

// Opened reports whether the session has ever had an open link.
func (s *Session) Opened() bool { return s.id.opened }

// Lossless reports whether the session survives a fault.
func (s *Session) Lossless() bool { return !s.id.policy.Lossy }

// AwaitsDial reports whether the session has no link, and only the peer can give it one.
func (s *Session) AwaitsDial() bool { return s.state == Standby && s.id.opened && !s.id.canDial() }

// HasEvents reports whether NextEvent has one.
func (s *Session) HasEvents() bool { return len(s.events) > 0 }

// NextEvent takes the oldest event.
func (s *Session) NextEvent() Event { return s.events.take() }

// Deadline returns when Expire is next needed.
func (s *Session) Deadline() Time {
	switch s.state {
	case Open:
		return min(s.link.Deadline(), s.trafficDeadline())
	case Dialling:
		return min(s.link.Deadline(), s.redial.expiresAt)
	case Standby, Backoff:
		return min(s.redial.at, s.redial.expiresAt)
	default:
		return Never
	}
}

// trafficDeadline is the part of an open session's deadline that traffic can bring forward.
func (s *Session) trafficDeadline() Time {
	return min(s.Receiver.acks.at, cmp.Or(s.Sender.writer.grants.returnAt, Never), s.link.renewal.deadline(), s.lingerDeadline())
}

// DeadlineBefore is Deadline for a driver whose timer is set already, from an earlier call.
// It returns that time unless the deadline has come sooner. As a rule it is much cheaper,
// since traffic only ever puts off a link's heartbeat and its limit on silence.
func (s *Session) DeadlineBefore(set Time) Time {
	if s.state != Open {
		return min(set, s.Deadline())
	}
	v := &s.link.liveness
	if set != Never && v.timed {
		return min(set, s.trafficDeadline())
	}
	v.timed = !s.id.peer.IsCeph() && !v.paused
	return min(set, s.Deadline())
}

// Expire does what is due.
func (s *Session) Expire(now Time) {
	switch {
	case s.state == Closed:
	case s.state == Open:
		if a := &s.Receiver.acks; now >= a.at {
			a.due, a.at = true, Never
		}
		if g := &s.Sender.writer.grants; g.returnAt != 0 && now >= g.returnAt {
			g.returnDue, g.returnAt = true, 0
		}
		if now >= s.lingerDeadline() {
			s.End(nil)
			return
		}
		s.link.Expire(now)
	case now >= s.redial.expiresAt:
		s.End(s.redial.expired(s.config))
	case s.link != nil:
		s.link.Expire(now)
	case now >= s.redial.at:
		s.dial(now)
	}
}

// Excuse puts off every deadline that the peer must meet, because we ourselves did not
// run for so long.
func (s *Session) Excuse(now Time, pause time.Duration) {
	s.redial.expiresAt = min(s.redial.expiresAt+pause, now+s.config.Expiry)
	if s.link != nil {
		s.link.excuse(now, pause)
	}
}

func (s *Session) dial(now Time) {
	s.state, s.link = Dialling, newLink(s.config, s.work, now)
	s.link.session, s.link.dialled = s, true
}

// open makes l the session's open link.
func (s *Session) open(now Time, l *Link) {
	if s.link != l {
		s.dropLink(ErrYielded)
	}
	l.session, s.link, s.lastLink, s.state = s, l, l, Open
	l.open(now)
	id := &s.id
	id.peer, id.opened, s.redial.lastErr = l.peer, true, nil
	s.Receiver.start(l, s.Lossless(), s.calls)
	s.Sender.writer = newWriter(&s.Sender, l, &s.Receiver.acks, s.Lossless())
	s.control.restart(&l.peer)
	s.closing.restart()

	kind := Accepted
	if l.dialled {
		kind = Connected
	}
	s.events.add(Event{Kind: kind, Resumed: id.announced})
	id.announced = true
}

// linkEnded follows the end of an open link.
func (s *Session) linkEnded() {
	s.Receiver.stop()
	s.Sender.writer = nil
}

// dropLink gives up the link without calling that a fault.
func (s *Session) dropLink(cause error) {
	if s.link != nil {
		s.link.end(cause)
		s.link = nil
	}
}

// linkFailed decides what follows a fault.
func (s *Session) linkFailed(now Time, l *Link, atEnd bool) {
	if l != s.link {
		return
	}
	err, wasOpen := l.err, s.state == Open
	s.link, s.redial.lastErr = nil, err
	s.redial.noteProgress(s.Sender.acked + s.Receiver.acks.received)
	switch {
	case wasOpen:
	case permanent(err) || errors.Is(err, syscall.ECONNREFUSED):
		s.events.add(Event{Kind: Refused, Err: err})
	case s.Lossless() && !errors.Is(err, ErrYielded):
		s.events.add(Event{Kind: DialFailed, Err: err})
	}
	switch {
	case s.closing.step == saidGoodbye && (atEnd || s.Lossless()):
		s.End(nil)
		return
	// A message that is too large would be replayed for ever.
	case s.id.policy.Lossy, errors.Is(err, ErrTooLarge), errors.Is(err, ErrPeerClosed), permanent(err) && !s.id.opened:
		s.End(err)
		return
	case wasOpen:
		s.redial.expiresAt = now + s.config.Expiry
		s.events.add(Event{Kind: Interrupted, Err: err})
	case permanent(err):
		s.redial.backoff = s.config.MaxBackoff // The peer may be between keys.
	}
	s.rest(now, wasOpen)
}

// rest leaves the session without a link, until there is a reason to dial.
func (s *Session) rest(now Time, wasOpen bool) {
	switch id := &s.id; {
	case s.closing.step != notClosing && s.Sender.Idle():
		s.End(nil)
	case id.opened && !id.canDial():
		s.state, s.redial.at = Standby, Never
	case wasOpen && id.policy.Standby && id.peerRedials && !id.named() && s.Sender.Idle():
		// Look for the peer once before expiry, so that only one that has
		// gone is reported.
		s.state, s.redial.at = Standby, now+s.config.Expiry/2
	default:
		s.state = Backoff
		s.redial.backOff(now, s.config)
	}
}

// Wake dials from standby, because something waits for the peer.
func (s *Session) Wake(now Time) {
	if s.state == Standby && s.id.opened && s.id.canDial() {
		s.state = Backoff
		s.redial.backOff(now, s.config)
	}
}

// DialNow dials with no back-off, even if our policy leaves that to the peer, which may have restarted
// and know nothing of us. Only a first dial's Route.Delay stands.
func (s *Session) DialNow(now Time) {
	if (s.state == Standby || s.state == Backoff) && !s.id.inbound && (s.id.opened || s.redial.lastErr != nil) {
		s.dial(now)
	}
}

// End closes the session, and gives up its messages. It does nothing the second
// time.
func (s *Session) End(cause error) {
	if s.state == Closed {
		return
	}
	s.dropLink(cmp.Or(cause, ErrPeerClosed))
	s.state = Closed
	s.events.add(Event{Kind: Ended, Err: cause, Unacked: s.Sender.surrender()})
}

// forget drops the cookies, because the peer has no session by them. If the
// session was in use that is a remote reset, and nothing of it may reach the
// next one.
func (s *Session) forget() {
	if s.state == Open {
		s.dropLink(ErrYielded)
	}
	if s.id.confirmed {
		s.events.add(Event{Kind: RemoteReset, Err: ErrPeerRestart, Unacked: s.Sender.surrender()})
		s.Sender.renumber()
		s.Receiver.acks, s.redial.progress = acks{at: Never}, 0
	}
	s.id.dropCookies()
}

func (c *Config) newCookie() wire.Cookie { return wire.Cookie(c.Random() | 1) }
