package main

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/peers"
)

// Each chunk belongs on three daemons, and a write succeeds once it is on two.
const copies, quorum = 3, 2

// A client is the set of daemons. It is safe for concurrent use.
type client struct{ *peers.Set }

// readMembers reads JSON such as {"osd.0": {"addr": "10.0.0.1:7200", "identity": "osd.0"}, ...}.
func readMembers(path string) (members map[string]peers.Peer, err error) {
	text, err := os.ReadFile(path)
	if err = cmp.Or(err, json.Unmarshal(text, &members)); err != nil || len(members) < copies {
		return nil, fmt.Errorf("%s must have three daemons or more: %w", path, cmp.Or(err, os.ErrInvalid))
	}
	return members, nil
}

// replicas returns the daemons that a chunk belongs on. By rendezvous hashing, a change of one member moves one copy at most.
func (c client) replicas(id chunkID) []string {
	return slices.SortedFunc(slices.Values(c.IDs()), func(a, b string) int {
		rankA, rankB := sha256.Sum256([]byte(a+string(id))), sha256.Sum256([]byte(b+string(id)))
		return bytes.Compare(rankA[:], rankB[:])
	})[:copies]
}

// A method is a set's First or Quorum.
type method func(context.Context, []string, int, func(int) *msgr.Message) ([]*msgr.Message, error)

// ask sends a request to the daemons that choose names for its chunk. It chooses again if one of them has left meanwhile.
func ask(ctx context.Context, by method, choose func(chunkID) []string, k int, request *msgr.Message) ([]*msgr.Message, error) {
	for {
		replies, err := by(ctx, choose(chunkID(request.Front)), k, func(int) *msgr.Message { return request })
		if !errors.Is(err, peers.ErrUnknownPeer) {
			return replies, err
		}
	}
}

// put has one replica see the write through. That is safe to repeat, so it is hedged as a read is.
func (c client) put(ctx context.Context, data []byte) (chunkID, error) {
	id := idOf(data)
	_, err := ask(ctx, c.First, c.replicas, 1, &msgr.Message{Type: typeWrite, Front: []byte(id), Data: data})
	return id, err
}

// get reads a chunk into the start of buf.
func (c client) get(ctx context.Context, id chunkID, buf []byte) ([]byte, error) {
	read := &msgr.Message{Type: typeRead, Front: []byte(id), Into: chunkpool.Lend(buf, nil)}
	replies, err := ask(ctx, c.First, c.replicas, 1, read)
	if code := msgr.CodeOf(err); code == msgr.CodeNotFound || code == msgr.CodeUnavailable {
		replies, err = ask(ctx, c.First, func(chunkID) []string { return c.IDs() }, 1, read) // It may have yet to follow a change of members.
	}
	if err != nil {
		return nil, err
	}
	return cmp.Or(replies...).Data, nil
}
