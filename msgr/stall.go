package msgr

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// This file sees that no stall is silent.

const (
	// stallTime is how long room may be waited for, with none coming back, before we say so.
	stallTime  = 5 * time.Second
	stallCheck = 250 * time.Millisecond
	// stallLogInterval is the least time between two warnings about the same limit.
	stallLogInterval = 30 * time.Second
	// loggedHolders bounds those that a warning names.
	loggedHolders = 8
)

// A limit is the name of the setting that something waits for.
type limit string

const (
	limitConnSend    limit = "ConnSend"
	limitSend        limit = "Send"
	limitConnReceive limit = "ConnReceive"
	limitReceive     limit = "Receive"
)

func (l limit) sending() bool { return l == limitConnSend || l == limitSend }
func (l limit) shared() bool  { return l == limitSend || l == limitReceive }

// A wait is one level's, in one direction.
type wait struct {
	// progress is a count that rises when the room comes back. It has had this value since then.
	progress uint64
	since    proto.Time
	active   bool
	reported bool
}

// waits exist only while a conn has some.
type waits struct {
	send, receive [wire.Levels]wait
	checkAt       proto.Time
}

// watchWaits is called while senders or the peer are waiting for room, or have been.
func (d *driver) watchWaits(now proto.Time) {
	if d.waits == nil {
		d.waits = &waits{}
	}
	if now < d.waits.checkAt {
		return
	}
	c, waiting := d.conn, false
	c.mu.Lock()
	for level := range wire.Level(wire.Levels) {
		send, receive := &d.waits.send[level], &d.waits.receive[level]
		sending, receiving := c.outbox.Waiting(level), d.intake.Wanting().Has(level)
		if !sending {
			*send = wait{}
		} else if account := c.outbox.Account(level); send.follow(now, account, account.Gives()) {
			d.stalled(account, level, limitConnSend, limitSend)
		}
		if !receiving {
			*receive = wait{}
		} else if lease, releases := d.intake.Progress(level); receive.follow(now, lease, releases) {
			d.stalled(lease, level, limitConnReceive, limitReceive)
		}
		waiting = waiting || sending || receiving
	}
	c.mu.Unlock()
	d.waits.checkAt = now + stallCheck
	if !waiting {
		d.waits = nil
	}
}

// follow reports, once, that a wait has become a stall.
func (w *wait) follow(now proto.Time, account *room.Account, progress uint64) (stalled bool) {
	if account.Waiting() {
		progress += account.Budget().Returns()
	}
	if !w.active || progress != w.progress {
		*w = wait{progress: progress, since: now, active: true}
		return false
	}
	stalled = !w.reported && now-w.since >= stallTime
	w.reported = w.reported || stalled
	return stalled
}

// stalled is called with the conn's lock held.
func (d *driver) stalled(account *room.Account, level wire.Level, own, shared limit) {
	d.counters.Stalls++
	at := own
	if account.Waiting() {
		at = shared
	}
	if m := d.conn.messenger; m.stallLog.due(at) {
		m.running.Go(func() { d.conn.logStall(at, level) })
	}
}

// A stallLog makes one warning of the many conns that wait for the same thing.
type stallLog struct {
	mu   sync.Mutex
	last map[limit]time.Time
}

func (s *stallLog) due(at limit) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if last, ok := s.last[at]; ok && time.Since(last) < stallLogInterval {
		return false
	}
	if s.last == nil {
		s.last = map[limit]time.Time{}
	}
	s.last[at] = time.Now()
	return true
}

func (c *Conn) logStall(at limit, level wire.Level) {
	line := c.messenger.log.Warn()
	if !line.Enabled() {
		return
	}
	holders, err := c.messenger.Holders(context.Background())
	holders = slices.DeleteFunc(holders, func(h Holder) bool {
		// A conn's replies wait for those of all conns to be released.
		concerned := at.shared() || h.Conn == c.id || level == wire.LevelAnswer && h.State == HoldReply
		return h.State.sending() != at.sending() || !concerned
	})
	var texts []string
	for _, h := range holders[:min(len(holders), loggedHolders)] {
		texts = append(texts, h.String())
	}
	c.describe(line).Str("limit", string(at)).Stringer("room", level).Strs("held_by", texts).
		Int("more_holders", len(holders)-len(texts)).Err(err).Msgf("stalled: no room has come free for %v", stallTime)
}
