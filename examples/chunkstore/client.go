package main

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"time"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// A client asks a chunk's primary, and the next daemon if that one cannot answer. It is safe for concurrent use.
type client struct {
	messenger *msgr.Messenger
	daemons   []string
}

func (c client) put(ctx context.Context, data []byte) (chunkID, error) {
	id := idOf(data)
	_, err := c.ask(ctx, &msgr.Message{Type: typeWrite, Front: []byte(id), Data: data})
	return id, err
}

// get reads a chunk into the start of buf, and returns its length.
func (c client) get(ctx context.Context, id chunkID, buf []byte) (int, error) {
	return c.ask(ctx, &msgr.Message{Type: typeRead, Front: []byte(id), Into: chunkpool.Lend(buf, nil)})
}

// ask goes round the daemons until it has an answer or ctx ends. Every request here is safe
// to repeat. One that is not could be made again only after an error that wraps msgr.ErrNotRun.
func (c client) ask(ctx context.Context, request *msgr.Message) (int, error) {
	primary := crc32.ChecksumIEEE(request.Front) % uint32(len(c.daemons))
	for {
		var failures error
		lacking := 0
		for _, addr := range slices.Concat(c.daemons[primary:], c.daemons[:primary]) {
			n, err := call(ctx, c.messenger, addr, request)
			switch msgr.CodeOf(err) {
			case msgr.CodeNotFound:
				lacking++
			case msgr.CodeUnavailable, msgr.CodeDataLoss:
			default:
				return n, err
			}
			failures = errors.Join(failures, fmt.Errorf("%s: %w", addr, err))
		}
		if lacking >= 2 { // A chunk that was written is on two of the three.
			return 0, msgr.Errorf(msgr.CodeNotFound, "there is no chunk %s", request.Front)
		}
		if !sleep(ctx, 100*time.Millisecond) {
			return 0, errors.Join(ctx.Err(), failures)
		}
	}
}

// call returns the length of the reply's data.
func call(ctx context.Context, messenger *msgr.Messenger, addr string, request *msgr.Message) (int, error) {
	conn, err := messenger.Connect(addr)
	if err != nil {
		return 0, err
	}
	reply, err := conn.Call(ctx, request)
	if err != nil {
		return 0, err
	}
	defer reply.Release()
	return len(reply.Data), nil
}

// sleep reports false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
