package proto

import (
	"fmt"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// redial is a session's state while it has no open link.
type redial struct {
	// at is when to dial, and expiresAt when to give up.
	at, expiresAt Time
	backoff       time.Duration
	// progress is the count of messages that had got through at the last fault.
	progress wire.Seq
	lastErr  error
}

// noteProgress starts the backoff afresh, if messages have got through.
func (r *redial) noteProgress(progress wire.Seq) {
	if progress != r.progress {
		r.progress, r.backoff = progress, 0
	}
}

// backOff sets the time of the next dial. The first wait after messages have got through is
// nothing; then it doubles, less up to half for jitter.
func (r *redial) backOff(now Time, config *Config) {
	wait := r.backoff
	r.backoff = min(max(2*wait, config.MinBackoff), config.MaxBackoff)
	r.at = now + wait - time.Duration(config.Random()%uint64(wait/2+1))
}

func (r *redial) expired(config *Config) error {
	err := fmt.Errorf("%w: no socket to the peer for %v", ErrExpired, config.Expiry)
	if r.lastErr != nil {
		err = fmt.Errorf("%w: %w", err, r.lastErr)
	}
	return err
}
