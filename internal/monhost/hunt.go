package monhost

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

const (
	// A hunt starts with firstDials at once, as Ceph's does. It adds one for
	// each that fails, and one each dialGap while none answers.
	firstDials = 3
	dialGap    = 250 * time.Millisecond
)

// A Hunt looks for one monitor that answers.
type Hunt struct {
	Messenger *msgr.Messenger
	// Addrs come from [Parse]. There is at least one.
	Addrs []string
	// Timeout is how long each address has.
	Timeout time.Duration
	// Check, if set, can turn down a peer whose handshake has succeeded.
	Check func(msgr.Peer) error
}

type outcome struct {
	index int
	conn  *msgr.Conn
	err   error
}

// Run returns a new conn to the first monitor that answers, and has marked the
// others down by then. If none answers, the error says why for each.
func (h Hunt) Run(ctx context.Context) (*msgr.Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	outcomes := make(chan outcome)
	started := 0
	startNext := func() {
		if index := started; index < len(h.Addrs) && ctx.Err() == nil {
			started++
			go func() {
				conn, err := h.try(ctx, h.Addrs[index])
				outcomes <- outcome{index, conn, err}
			}()
		}
	}
	for range firstDials {
		startNext()
	}

	var winner *msgr.Conn
	failures := make([]error, len(h.Addrs))
	slow := time.Tick(dialGap)
	for ended := 0; ended < started; startNext() {
		select {
		case <-slow:
		case o := <-outcomes:
			ended++
			switch {
			case o.err != nil:
				failures[o.index] = fmt.Errorf("%s: %w", h.Addrs[o.index], o.err)
			case winner != nil:
				o.conn.MarkDown()
			default:
				winner = o.conn
				cancel()
			}
		}
	}
	switch {
	case winner != nil:
		return winner, nil
	case started == 0:
		return nil, context.Cause(ctx)
	default:
		return nil, errors.Join(failures...)
	}
}

func (h Hunt) try(ctx context.Context, addr string) (*msgr.Conn, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, h.Timeout, fmt.Errorf("%w: no answer within %v", context.DeadlineExceeded, h.Timeout))
	defer cancel()
	conn, err := h.Messenger.ConnectNew(addr)
	if err != nil {
		return nil, err
	}
	err = conn.Ready(ctx)
	if err == nil && h.Check != nil {
		err = h.Check(conn.Peer())
	}
	if err != nil {
		conn.MarkDown()
		return nil, err
	}
	return conn, nil
}
