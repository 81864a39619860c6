package admin

import (
	"context"
	"math"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

type connRow struct {
	msgr.ConnStats
	// OldestCall is the age of the oldest of our calls that is no stream. It shows a peer that
	// answers keepalives at once, and calls slowly or never.
	OldestCall time.Duration `json:"oldest_call_ns,omitempty"`
}

func (m subject) conns(ctx context.Context, _ Args) (any, error) {
	ctx, cancel := context.WithTimeout(ctx, briefly)
	defer cancel()
	calls, _, _ := m.OldestCalls(ctx, math.MaxInt) // The rest can be told even if a loop is stuck.
	oldest := map[msgr.ConnID]time.Duration{}
	for _, k := range calls {
		if k.Ours && !k.Stream {
			oldest[k.Conn] = max(oldest[k.Conn], k.Age)
		}
	}

	rows := []connRow{}
	for _, c := range m.Conns() {
		rows = append(rows, connRow{c.Stats(), oldest[c.ID()]})
	}
	for _, failed := range m.FailedDials() {
		rows = append(rows, connRow{ConnStats: failed})
	}
	return rows, nil
}
