package msgr

import (
	"sync"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
)

// This file sees that no stall is silent, and that none floods the log.

const (
	// stallLogInterval is the least time between two warnings about the same thing.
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

func limitOf(stall room.Stall, own, shared limit) limit {
	if stall == room.StalledAtBudget {
		return shared
	}
	return own
}

// A stallKey is a limit, or else the type of a handler.
type stallKey struct {
	limit   limit
	handler MessageType
}

// A stallLog makes one warning of all that wait for the same thing, for as long as that lasts.
type stallLog struct {
	mu   sync.Mutex
	last map[stallKey]time.Time
}

func (s *stallLog) due(key stallKey) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	last, seen := s.last[key]
	if s.last == nil {
		s.last = map[stallKey]time.Time{}
	}
	due := !seen || time.Since(last) >= stallLogInterval
	if due || key.limit == "" { // A stuck handler is reported again and again.
		s.last[key] = time.Now()
	}
	return due
}
