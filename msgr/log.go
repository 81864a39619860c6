package msgr

import (
	"context"
	"errors"
	"log/slog"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
)

// Each conn logs a burst of this many lines in each interval, and counts the
// rest. So does each loop for its failed dials, and for its rejected sockets.
const (
	logBurst    = 8
	logInterval = 10 * time.Second
)

// A logLevel decides which lines are logged: as Config.Logger would, until SetLogLevel is used.
type logLevel struct {
	configured zerolog.Logger
	set        atomic.Pointer[zerolog.Level]
}

// Sample implements [zerolog.Sampler].
func (l *logLevel) Sample(level zerolog.Level) bool {
	if set := l.set.Load(); set != nil {
		return level >= *set
	}
	return l.configured.WithLevel(level).Enabled()
}

func (m *Messenger) startLog() {
	logger := m.config.Logger
	if reflect.ValueOf(logger).IsZero() {
		logger = logTo(slog.Default).Level(zerolog.WarnLevel)
	}
	m.logLevel.configured = logger
	m.log = logger.Level(zerolog.TraceLevel).Sample(&m.logLevel)
}

// Logger returns the messenger's log, for a package that is built on it.
func (m *Messenger) Logger() zerolog.Logger { return m.log }

// SetLogLevel changes the level of the messenger's and its stack's logs.
func (m *Messenger) SetLogLevel(level zerolog.Level) { m.logLevel.set.Store(&level) }

// LogLevel returns the lowest level that is logged.
func (m *Messenger) LogLevel() zerolog.Level {
	for level := zerolog.TraceLevel; level <= zerolog.PanicLevel; level++ {
		if m.logLevel.Sample(level) {
			return level
		}
	}
	return zerolog.Disabled
}

// A logLimiter keeps a repeated fault from flooding the log.
type logLimiter struct {
	mu             sync.Mutex
	since          proto.Time
	lines, skipped uint32
}

// line starts a line, or returns nil, on which zerolog does nothing.
func (l *logLimiter) line(now proto.Time, start func() *zerolog.Event) *zerolog.Event {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lines == 0 || now-l.since >= logInterval {
		l.since, l.lines = now, 0
	}
	if l.lines >= logBurst {
		l.skipped++
		return nil
	}
	l.lines++
	line := start()
	if l.skipped > 0 {
		line, l.skipped = line.Uint32("skipped_lines", l.skipped), 0
	}
	return line
}

// logEvent logs what has happened, which as a rule is the event's kind.
func (d *driver) logEvent(what string, event Event, unacked int) {
	c := d.conn
	log := &c.messenger.log
	start := log.Warn
	if event.Err == nil || unacked == 0 && (errors.Is(event.Err, ErrClosed) || errors.Is(event.Err, ErrPeerClosed) || hungUp(event.Err)) {
		start = log.Info
	}
	var line *zerolog.Event
	switch {
	case !d.session.Opened():
		// An application that keeps dialling a dead peer makes a new conn each time.
		line = c.worker.dialLog.line(c.worker.now(), start)
	case event.Kind == EventReset || unacked > 0:
		line = start()
	default:
		line = d.faultLog.line(c.worker.now(), start)
	}
	line = c.describe(line).Err(event.Err)
	if event.Resumed {
		line = line.Bool("resumed", true)
	}
	if unacked > 0 {
		line = line.Int("unacked", unacked)
	}
	line.Msg("conn " + what)
}

func (c *Conn) logDispatchError(t MessageType, err error) {
	m := c.messenger
	line := c.errorLog.line(m.now(), m.log.Warn)
	c.describe(line).Uint16("type", uint16(t)).Err(err).Msg("dispatch failed")
}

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
