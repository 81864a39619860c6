package proto

import (
	"fmt"
	"time"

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

// IsCeph reports whether the peer speaks plain msgr2.1, with none of our extensions.
func (p *Peer) IsCeph() bool { return !p.Has(wire.ExtSessions) }

// looksLikeLinux recognises the client in the kernel, which drives CephFS and RBD.
func (l *Link) looksLikeLinux(ident *wire.Ident) bool {
	return !l.dialled && l.peer.IsCeph() && l.peer.Type == wire.EntityClient &&
		ident.Supported&(featureAddr2|featureUID) == featureAddr2
}

// addrs returns the addresses by which the session names our end.
//
// Ceph files a session under the whole list, but knows its client by the first
// address alone: that is what the blocklist holds. So every session gives the
// messenger's one address first, and is fenced with it. A session that is not the
// shared one adds an address that no other has, so that they do not evict each other.
func (s *Session) addrs(l *Link) []wire.Addr {
	if !l.dialled || !l.peer.IsCeph() || s.own.Type != wire.AddrAny {
		return []wire.Addr{s.own}
	}
	messenger := l.ends.Messenger
	if messenger.Type == wire.AddrAny {
		messenger = s.config.ClientAddr(messenger)
	}
	own := s.own
	if s.route != 0 {
		own.Nonce = wire.Nonce(s.route)
	}
	if own == messenger {
		return []wire.Addr{own}
	}
	return []wire.Addr{messenger, own}
}

// skipChecksums follows a peer whose HELLO had a checksum of zero. That is Ceph with
// ms_crc_data=false, which then neither writes nor checks any segment's.
func (l *Link) skipChecksums() error {
	if l.config.Extensions&wire.ExtNoChecksum == 0 {
		return fmt.Errorf("%w: the peer sends no checksums, as Ceph does with ms_crc_data=false: set Config.NoChecksum to allow that", ErrIncompatible)
	}
	l.enc.noChecksum, l.dec.noChecksum = true, true
	return nil
}

// spareCephsThrottle stops us compressing on a lossy session with Ceph. A daemon
// throttles such peers. It charges a message's compressed size and refunds its
// expanded size, and then aborts on an assertion. We still expand what it sends.
func (l *Link) spareCephsThrottle() {
	if l.peer.IsCeph() && !l.session.Lossless() {
		l.enc.compressor = nil
	}
}

// A backlog tells a Ceph daemon that is throttling us from one that has died.
//
// At its limit of client messages a daemon stops reading before the next message,
// so it answers no keepalive that is behind one. Silence therefore proves nothing
// while it may have a message of ours unread.
type backlog struct {
	// tracked is set where giving up would lose messages: on a lossy session that
	// we dialled. A monitor is left out, since another can take its place.
	tracked bool
	// read <= probed: the daemon has read up to the former, and the keepalive that
	// fell due at probedAt is behind the latter.
	read, probed wire.Seq
	probedAt     Time
}

func newBacklog(l *Link) backlog {
	return backlog{tracked: l.dialled && l.peer.IsCeph() && l.peer.Type != wire.EntityMon && !l.session.Lossless()}
}

func (b *backlog) probe(now Time, lastWritten wire.Seq) { b.probed, b.probedAt = lastWritten, now }

// answered takes the echo of a keepalive that was written at the given time.
func (b *backlog) answered(sent Time) {
	if sent >= b.probedAt {
		b.read = b.probed
	}
}

// maySilenceBeHealthy reports whether a live peer could be saying nothing at all.
func (l *Link) maySilenceBeHealthy() bool {
	return l.peer.Linux || l.backlog.tracked && l.session.outSeq > max(l.session.acked, l.backlog.read)
}
