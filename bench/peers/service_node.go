package main

import (
	"errors"
	"sync"

	"google.golang.org/grpc"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/results"
)

// A node is what carries the stubs of one process, which may both serve and call.
type node interface {
	grpc.ServiceRegistrar
	// The server's Close also closes the node's conns.
	bench.Server
	// Connect opens a conn that is shared with no other.
	Connect(addr string) (grpc.ClientConnInterface, error)
	Describe(*bench.Result)
}

type grpcNode struct {
	peer
	grpcServer

	mu    sync.Mutex
	conns []*grpc.ClientConn
}

func newGRPCNode(work bench.Work) node {
	// Handlers that block each need a worker, and the others are best with few.
	var handlers int
	if work == results.Blocking {
		handlers = results.BlockingMany.Window
	}
	return &grpcNode{peer: peer{string(results.GRPC), true}, grpcServer: grpcServer{newGRPCServer(handlers)}}
}

func (n *grpcNode) RegisterService(service *grpc.ServiceDesc, handlers any) {
	n.server.RegisterService(service, handlers)
}

func (n *grpcNode) Connect(addr string) (grpc.ClientConnInterface, error) {
	conn, err := newGRPCClient(addr, grpc.MaxCallRecvMsgSize(grpcMaxMessage))
	if err != nil {
		return nil, err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.conns = append(n.conns, conn)
	return conn, nil
}

func (n *grpcNode) Close() error {
	err := n.grpcServer.Close()
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, conn := range n.conns {
		err = errors.Join(err, conn.Close())
	}
	return err
}
