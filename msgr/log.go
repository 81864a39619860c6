package msgr

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
)

// Each conn logs a burst of this many lines in each interval, and counts the
// rest. So does each loop for its failed dials, and for its rejected sockets.
const (
	logBurst    = 8
	logInterval = 10 * time.Second
)

// levelHook is a level that can change under the copies of a logger.
type levelHook struct{ level atomic.Int32 }

func (h *levelHook) Run(e *zerolog.Event, level zerolog.Level, _ string) {
	if int32(level) < h.level.Load() {
		e.Discard()
	}
}

func (m *Messenger) startLog() {
	m.SetLogLevel(m.config.Logger.GetLevel())
	m.log = m.config.Logger.Level(zerolog.TraceLevel).Hook(&m.logLevel)
}

// SetLogLevel changes the level of the messenger's and its stack's logs.
func (m *Messenger) SetLogLevel(level zerolog.Level) { m.logLevel.level.Store(int32(level)) }

// LogLevel returns that level, which starts as the level of Config.Logger.
func (m *Messenger) LogLevel() zerolog.Level { return zerolog.Level(m.logLevel.level.Load()) }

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
	if event.Err == nil || unacked == 0 && (errors.Is(event.Err, ErrClosed) || errors.Is(event.Err, ErrPeerClosed)) {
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
	line := c.dispatch.errorLog.line(m.now(), m.log.Warn)
	c.describe(line).Uint16("type", uint16(t)).Err(err).Msg("dispatch failed")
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
