package proto

import (
	"fmt"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// This file is what we do differently for Ceph's daemons and clients, beyond
// leaving out our extensions.

// cephIdleLimit is how long Ceph itself bears a silent socket, by default.
const cephIdleLimit = 15 * time.Minute

const (
	// featureAddr2 is set by every client of Ceph's that speaks msgr2.
	featureAddr2 wire.Features = 1 << 59
	// featureUID is set by all of Ceph's own programs, and not by Linux.
	featureUID wire.Features = 1 << 0
)

// looksLikeLinux recognises the client in the kernel, which drives CephFS and RBD.
func looksLikeLinux(l *Link, ident *wire.Ident) bool {
	return !l.dialled && l.peer.IsCeph() && l.peer.Type == wire.EntityClient &&
		ident.Supported&(featureAddr2|featureUID) == featureAddr2
}

// addrs returns the addresses by which the session names our end.
//
// Ceph files a session under the whole list, but knows its client by the first
// address alone: that is what the blocklist holds. So every session gives the
// messenger's one address first, and is fenced with it. A session that is not the
// shared one adds an address that no other has, so that they do not evict each other.
func (id *identity) addrs(l *Link) []wire.Addr {
	if !l.dialled || !l.peer.IsCeph() || id.own.Type != wire.AddrAny {
		return []wire.Addr{id.own}
	}
	messenger := l.ends.Messenger
	if messenger.Type == wire.AddrAny {
		messenger = l.config.ClientAddr(messenger)
	}
	own := id.own
	if id.route != 0 {
		own.Nonce = wire.Nonce(id.route)
	}
	if own == messenger {
		return []wire.Addr{own}
	}
	return []wire.Addr{messenger, own}
}

// skipChecksums follows a peer whose HELLO had a checksum of zero. That is Ceph with
// ms_crc_data=false, which then neither writes nor checks any segment's.
func skipChecksums(l *Link) error {
	if !l.config.NoChecksum {
		return fmt.Errorf("%w: the peer sends no checksums, as Ceph does with ms_crc_data=false: set Config.NoChecksum to allow that", ErrIncompatible)
	}
	l.enc.noChecksum, l.dec.noChecksum = true, true
	return nil
}

// compressionAbortsCeph reports whether the link is a lossy one with Ceph. A daemon
// throttles such peers. It charges a message's compressed size and refunds its
// expanded size, and then aborts on an assertion. We still expand what it sends.
func compressionAbortsCeph(l *Link) bool { return l.peer.IsCeph() && !l.session.Lossless() }

// A cephProbe tells a Ceph daemon that is throttling us from one that has died.
//
// At its limit of client messages a daemon stops reading before the next message,
// so it answers no keepalive that is behind one. Silence therefore proves nothing
// while it may have a message of ours unread.
type cephProbe struct {
	// tracked is set where giving up would lose messages: on a lossy session that
	// we dialled. A monitor is left out, since another can take its place.
	tracked bool
	// read <= probed: the daemon has read up to the former, and the keepalive that
	// fell due at probedAt is behind the latter.
	read, probed wire.Seq
	probedAt     Time
}

func newCephProbe(l *Link) cephProbe {
	return cephProbe{tracked: l.dialled && l.peer.IsCeph() && l.peer.Type != wire.EntityMon && !l.session.Lossless()}
}

func (p *cephProbe) send(now Time, lastWritten wire.Seq) { p.probed, p.probedAt = lastWritten, now }

// answered takes the echo of a keepalive that was written at the given time.
func (p *cephProbe) answered(sent Time) {
	if sent >= p.probedAt {
		p.read = p.probed
	}
}

func (p *cephProbe) mayBeThrottled(s *Sender) bool {
	return p.tracked && s.sent > max(s.acked, p.read)
}

// pauses finds room for Ceph's messages. Ceph sends as it likes, and is held back by not reading.
// Its messages have neither kinds nor levels, so they get them here.
type pauses struct {
	intake *room.Intake
	calls  Calls
	// level is that of the last message, or of the one being read if room has been set aside for it.
	level    wire.Level
	reserved bool
}

// classify makes a message a reply if it has the TID of one of our calls, and picks its level.
func (p *pauses) classify(h *wire.Header) {
	h.Kind, h.Timeout = wire.KindPlain, 0
	if h.TID > wire.FirstCallTID && p.calls.Awaits(h.TID) {
		h.Kind = wire.KindReply
	}
	p.pickLevel()
	h.Level = p.level
}

// pickLevel uses other room while we wait for a reply. That may lie behind other messages, which
// so must not wait for the room that our call is to free.
func (p *pauses) pickLevel() {
	level := wire.LevelOf(0, 0)
	if p.calls.Any() {
		level = wire.LevelOf(wire.Deepest, 0)
	}
	if level != p.level {
		p.intake.Forget(p.level)
		p.level = level
	}
}

// setAside finds room for a payload whose header has come, or reports false.
func (p *pauses) setAside(h *wire.Header, size int) bool {
	if !p.reserved {
		if p.classify(h); h.Kind == wire.KindReply {
			p.intake.Forget(p.level)
			return true
		}
	}
	if !p.intake.SetAside(p.level, size) {
		return false
	}
	p.reserved = true
	return true
}

// admit counts a message that has come.
func (p *pauses) admit(m *Incoming) {
	if m.Body.Len()+m.Landed.Len() == 0 {
		p.classify(&m.Header)
	}
	if p.reserved = false; m.Header.Kind == wire.KindPlain {
		p.intake.Hold(p.level, m.Size())
	}
}

// cancel gives back the room that was set aside for a message that is dropped. It does nothing on nil.
func (p *pauses) cancel() {
	if p != nil && p.reserved {
		p.reserved = false
		p.intake.At(p.level).Revoke()
	}
}

func (p *pauses) full() bool {
	if p.reserved {
		return false
	}
	p.pickLevel()
	return !p.intake.Covers(p.level)
}
