package main

import (
	"context"
	"errors"
	"net/netip"
	"time"

	"google.golang.org/grpc"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/grpcmsgr"
)

// A messengerNode has default settings, but for gRPC's limit of 4 MiB on a message.
type messengerNode struct {
	*grpcmsgr.Server
	messenger *msgr.Messenger
	detach    func() error
}

func newMessengerNode(m bench.Messenger) (_ node, err error) {
	n := &messengerNode{Server: grpcmsgr.NewServer(grpcmsgr.MaxRecvMsgSize(grpcMaxMessage)), detach: func() error { return nil }}
	m.Config.Dispatcher = n.Server
	if n.messenger, err = msgr.New(m.Stack, m.Config); err != nil {
		return nil, err
	}
	if m.Attach != nil {
		if n.detach, err = m.Attach(n.messenger); err != nil {
			return nil, errors.Join(err, n.messenger.Close())
		}
	}
	return n, nil
}

func (n *messengerNode) Listen(addr string) (netip.AddrPort, error) { return n.messenger.Listen(addr) }

func (n *messengerNode) Connect(addr string) (grpc.ClientConnInterface, error) {
	return grpcmsgr.NewClient(n.messenger, addr, grpcmsgr.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(grpcMaxMessage)))
}

func (n *messengerNode) Describe(r *bench.Result) { bench.DescribeMessenger(n.messenger, r) }

func (n *messengerNode) Close() error {
	err := n.detach()
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = n.messenger.Shutdown(ctx) // A peer that is slow to say goodbye is no failure.
	_ = n.messenger.Close()       // A Shutdown that runs out of time returns before everything has stopped.
	return err
}
