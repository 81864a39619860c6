package admin

import (
	"context"
	"fmt"
	"strconv"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

const (
	defaultCalls = 100
	maxCalls     = 10_000
)

func (m subject) callsCommand() Command {
	return Command{
		Prefix: "calls", Help: "list the calls and streams in progress, the oldest first",
		Args: []Arg{{Name: "limit", Optional: true}}, Run: m.calls,
	}
}

func (m subject) calls(ctx context.Context, args Args) (any, error) {
	limit := defaultCalls
	if text, given := args["limit"]; given {
		var err error
		limit, err = strconv.Atoi(text)
		if err != nil || limit < 1 || limit > maxCalls {
			return nil, fmt.Errorf("the limit must be a number from 1 to %d, not %q", maxCalls, text)
		}
	}
	oldest, total, err := m.OldestCalls(ctx, limit)
	if err != nil {
		return nil, err
	}
	return struct {
		Calls []msgr.CallInfo `json:"calls"`
		More  int             `json:"more_calls"`
	}{listed(oldest), total - len(oldest)}, nil
}
