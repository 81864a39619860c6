package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

var (
	errTooLarge = fmt.Errorf("a blob may have at most %d bytes", maxBlob)
	errNotFound = errors.New("there is no such blob")
)

// A client talks to whichever node answers. Every request can be repeated.
type client struct {
	messenger *msgr.Messenger
	peers     []string
	current   int
}

func newClient(o options) (*client, error) {
	m, err := msgr.New(o.stack, msgr.Config{Loops: 1, Insecure: o.insecure})
	return &client{messenger: m, peers: o.peers}, err
}

// call tries each node in turn until ctx ends. The caller releases the reply.
func (c *client) call(ctx context.Context, request *msgr.Message) (*msgr.Message, error) {
	for {
		reply, err := c.try(ctx, request)
		if err == nil {
			return reply, nil
		}
		select {
		case <-time.After(tick):
			c.current = (c.current + 1) % len(c.peers)
		case <-ctx.Done():
			return nil, fmt.Errorf("no node answered; the last was %s: %w", c.peers[c.current], err)
		}
	}
}

func (c *client) try(ctx context.Context, request *msgr.Message) (*msgr.Message, error) {
	conn, err := c.messenger.Connect(c.peers[c.current])
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return conn.Call(ctx, request)
}

func (c *client) put(ctx context.Context, blob []byte) (blobID, error) {
	if len(blob) > maxBlob {
		return blobID{}, errTooLarge
	}
	reply, err := c.call(ctx, &msgr.Message{Type: typePut, Data: blob})
	if err != nil {
		return blobID{}, err
	}
	defer reply.Release()
	return sha256.Sum256(blob), nil
}

func (c *client) get(ctx context.Context, id blobID) ([]byte, error) {
	reply, err := c.call(ctx, &msgr.Message{Type: typeGet, Front: id[:]})
	if err != nil {
		return nil, err
	}
	defer reply.Release()
	switch {
	case len(reply.Front) == 0:
		return nil, errNotFound
	case sha256.Sum256(reply.Data) != id:
		return nil, fmt.Errorf("the copy at %s is damaged", c.peers[c.current])
	}
	return bytes.Clone(reply.Data), nil
}

func (c *client) leader(ctx context.Context) (int, error) {
	reply, err := c.call(ctx, &msgr.Message{Type: typeLeader})
	if err != nil {
		return 0, err
	}
	defer reply.Release()
	return strconv.Atoi(string(reply.Front))
}
