package grpcmsgr

import (
	"context"
	"sync"

	"google.golang.org/grpc/peer"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// A caller is what a server has worked out about one conn.
type caller struct {
	peer peerCache
	// tags has what stats handlers have attached to the conn.
	tags context.Context
}

// callers keeps a caller for each conn, from the first time that one is needed until the
// conn ends. A server that never asks who is calling keeps none.
type callers struct {
	stats  statsHandlers
	byConn sync.Map // from *msgr.Conn to func() *caller
}

func (cs *callers) of(conn *msgr.Conn) *caller {
	get, found := cs.byConn.Load(conn)
	if !found {
		get, _ = cs.byConn.LoadOrStore(conn, sync.OnceValue(func() *caller { return cs.meet(conn) }))
	}
	return get.(func() *caller)()
}

func (cs *callers) meet(conn *msgr.Conn) *caller {
	c := &caller{peer: peerCache{conn: conn}}
	tags, end := cs.stats.beginConn(c.peer.get(), false)
	c.tags = tags
	go func() {
		_ = conn.Wait(context.Background()) // It fails only in a dispatcher.
		cs.byConn.Delete(conn)
		end()
	}()
	return c
}

func (cs *callers) peerOf(conn *msgr.Conn) *peer.Peer { return cs.of(conn).peer.get() }
