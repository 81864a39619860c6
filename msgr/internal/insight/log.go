package insight

import (
	"log/slog"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
)

const (
	// Each kind of warning may have a burst of lines at once, and gains one in each refill.
	burst  = 20
	refill = 10 * time.Second
	// maxKinds bounds the kinds that are told apart. It takes a stack whose texts vary to get there.
	maxKinds = 256
)

// A Log is a messenger's and its stack's. Its level can be changed, and no fault can flood it.
type Log struct {
	zerolog.Logger
	// configured decides the level, until one is set.
	configured zerolog.Logger
	level      atomic.Pointer[zerolog.Level]

	mu sync.Mutex
	// kinds is by a line's message.
	kinds map[string]allowance
}

type allowance struct {
	// fullAt is when it will have a whole burst again.
	fullAt  time.Time
	skipped uint64
}

// NewLog returns a log that writes to a logger. In place of the zero Logger, it sends warnings to [slog.Default].
func NewLog(logger zerolog.Logger) *Log {
	if reflect.ValueOf(logger).IsZero() {
		logger = ToSlog(slog.Default).Level(zerolog.WarnLevel)
	}
	l := &Log{configured: logger, kinds: map[string]allowance{}}
	l.Logger = logger.Level(zerolog.TraceLevel).Sample(levelSampler{l}).Hook(zerolog.HookFunc(l.limit))
	return l
}

// SetLevel changes the lowest level that is logged.
func (l *Log) SetLevel(level zerolog.Level) { l.level.Store(&level) }

// Lowest returns that level.
func (l *Log) Lowest() zerolog.Level {
	for level := zerolog.TraceLevel; level <= zerolog.PanicLevel; level++ {
		if (levelSampler{l}).Sample(level) {
			return level
		}
	}
	return zerolog.Disabled
}

type levelSampler struct{ log *Log }

func (s levelSampler) Sample(level zerolog.Level) bool {
	if set := s.log.level.Load(); set != nil {
		return level >= *set
	}
	return s.log.configured.WithLevel(level).Enabled()
}

// limit drops a warning whose kind has used up its allowance. The next that is written counts those.
func (l *Log) limit(line *zerolog.Event, level zerolog.Level, message string) {
	if level < zerolog.WarnLevel {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, known := l.kinds[message]; !known && len(l.kinds) >= maxKinds {
		message = ""
	}
	a := l.kinds[message]
	if owed := max(time.Until(a.fullAt), 0); owed > (burst-1)*refill {
		line.Discard()
		a.skipped++
	} else {
		if a.skipped > 0 {
			line.Uint64("skipped_lines", a.skipped)
		}
		a = allowance{fullAt: time.Now().Add(owed + refill)}
	}
	l.kinds[message] = a
}
