package grpcmsgr

import (
	"context"
	"sync"

	"google.golang.org/grpc/peer"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// A caller is what a server has worked out about one conn.
type caller struct {
	peer *peer.Peer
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
	p := describePeer(conn)
	tags, end := cs.stats.beginConn(p, false)
	go func() {
		_ = conn.Wait(context.Background()) // It fails only in a dispatcher.
		cs.byConn.Delete(conn)
		end()
	}()
	return &caller{peer: p, tags: tags}
}

// peerOf describes the other end of a conn as it is now. A lossless conn outlives its
// peer's process, and the next one may have another identity.
func (cs *callers) peerOf(conn *msgr.Conn) *peer.Peer {
	known := cs.of(conn).peer
	if known.AuthInfo.(AuthInfo).Peer != conn.Peer() {
		return describePeer(conn)
	}
	return known
}
