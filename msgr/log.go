package msgr

import (
	"context"
	"errors"
	"log/slog"
	"slices"

	"github.com/rs/zerolog"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/dispatch"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/insight"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
)

// This file says what is worth a warning. What comes and goes in any cluster is not.

// LogTo returns a Config.Logger that passes each line to a [slog.Logger], with its fields as
// attributes. The logger's handler says which levels it wants, until [Messenger.SetLogLevel]
// is used.
func LogTo(logger *slog.Logger) zerolog.Logger {
	return insight.ToSlog(func() *slog.Logger { return logger })
}

// Logger returns the messenger's log, for a package that is built on it.
func (m *Messenger) Logger() zerolog.Logger { return m.log.Logger }

// SetLogLevel changes the level of the messenger's and its stack's logs.
func (m *Messenger) SetLogLevel(level zerolog.Level) { m.log.SetLevel(level) }

// LogLevel returns the lowest level that is logged.
func (m *Messenger) LogLevel() zerolog.Level { return m.log.Lowest() }

// A fault is something that gets one warning, however long it lasts.
type fault struct {
	what faultKind
	// subject is an address, a setting or a handler's name.
	subject string
	// code tells one way of failing to dial from another, and executor two handlers of the same name.
	code     Code
	executor *dispatch.Executor
}

type faultKind uint8

const (
	faultDial faultKind = iota
	// faultDialLoss has also lost messages.
	faultDialLoss
	faultStall
	faultStuck
	faultHalfClose
)

// logEvent logs an event at which so many one-way messages may have been lost. One with no kind is
// a failed dial that the application does not hear of.
func (d *driver) logEvent(event Event, lost int) {
	c, what := d.conn, "conn "+event.Kind.String()
	level := zerolog.WarnLevel
	switch {
	case event.Kind == EventRefused && !d.session.Lossless():
		return // Its reset follows.
	case event.Kind == EventRefused || event.Kind == 0 || !d.session.Opened() && event.Err != nil && !errors.Is(event.Err, ErrClosed):
		f := fault{what: faultDial, subject: c.target, code: CodeOf(event.Err)}
		if what = "dial failed"; lost > 0 {
			f.what = faultDialLoss
		}
		if !c.messenger.faults.IsNews(f) {
			level = zerolog.DebugLevel
		}
	case d.isRoutine(event.Err, lost):
		level = zerolog.InfoLevel
	}
	line := c.describe(c.messenger.log.WithLevel(level)).Err(event.Err)
	if event.Resumed {
		line.Bool("resumed", true)
	}
	if lost > 0 {
		line.Int("unacked", lost)
	}
	line.Msg(what)
}

// isRoutine reports whether an event says only that one end has left or restarted.
func (d *driver) isRoutine(cause error, lost int) bool {
	left := errors.Is(cause, ErrPeerClosed) || hungUp(cause)
	if lost > 0 {
		// A lossy client may leave with no regard for what is on its way.
		return left && !d.session.Lossless() && !d.conn.Peer().Dialled
	}
	return cause == nil || left || errors.Is(cause, ErrClosed) || errors.Is(cause, ErrRemoteReset) || errors.Is(cause, ErrExpired)
}

// logDispatchError is for a handler's error that no caller gets.
func (c *Conn) logDispatchError(label string, err error) {
	level := zerolog.WarnLevel
	cutShort := errors.Is(err, ErrClosed) || errors.Is(err, ErrReset) || errors.Is(err, context.Canceled)
	if cutShort && c.Err() != nil || errors.Is(err, ErrRemoteReset) {
		level = zerolog.DebugLevel // The conn's own line says why.
	}
	c.describe(c.messenger.log.WithLevel(level)).Str("type", label).Err(err).Msg("dispatch failed")
}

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

func limitOf(stall room.Stall, own, shared limit) limit {
	if stall == room.StalledAtBudget {
		return shared
	}
	return own
}

// loggedHolders bounds those that a warning names.
const loggedHolders = 8

// logStall waits for the loops.
func (c *Conn) logStall(at limit, which string) {
	line := c.messenger.log.Warn()
	if !line.Enabled() {
		return
	}
	holders, err := c.messenger.Holders(context.Background())
	holders = slices.DeleteFunc(holders, func(h Holder) bool { return h.State.sending() != at.sending() || !at.shared() && h.Conn != c.id })
	var texts []string
	for _, h := range holders[:min(len(holders), loggedHolders)] {
		texts = append(texts, h.String())
	}
	c.describe(line).Str("limit", string(at)).Str("room", which).Strs("held_by", texts).
		Int("more_holders", len(holders)-len(texts)).Err(err).Msgf("stalled: no room has come free for %v", room.StallTime)
}

// describe adds the fields that say which conn a line is about.
func (c *Conn) describe(line *zerolog.Event) *zerolog.Event {
	if !line.Enabled() {
		return line
	}
	stats := c.Stats()
	line = line.Uint64("conn", uint64(c.id)).Str("peer", c.target)
	if stats.Socket.Stack == "" {
		return line // It has never been open.
	}
	line = line.Stringer("name", stats.Peer.Name).Str("stack", stats.Socket.Stack)
	for _, field := range [...][2]string{
		{"identity", stats.Peer.Identity}, {"provider", stats.Socket.Provider}, {"fallback", stats.Socket.Fallback},
	} {
		if field[1] != "" {
			line = line.Str(field[0], field[1])
		}
	}
	return line
}
