// Command grpc runs one gRPC service and its client, on grpc-go or on asyncmsgr. The two
// functions at the end of this file are all that differs.
//
//	go run . -on grpc-go
//	go run . -on tcp
//	go run . -on rdma
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	pb "github.com/asyncmsgr/asyncmsgr/examples/grpc/storepb"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/grpcmsgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

func main() {
	on := flag.String("on", "tcp", "what carries the calls: grpc-go, or asyncmsgr on tcp or rdma")
	addr := flag.String("listen", "127.0.0.1:0", "the server's `address`; on loopback, rdma uses shared memory")
	flag.Parse()
	if err := run(*on, *addr, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(on, addr string, out io.Writer) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	switch on {
	case "grpc-go":
		return runOnGRPC(ctx, addr, out)
	case "tcp":
		return runOnMessenger(ctx, tcp.Stack{}, addr, out)
	case "rdma":
		return runOnMessenger(ctx, rdma.Stack{}, addr, out)
	default:
		return fmt.Errorf("-on is %q, and must be grpc-go, tcp or rdma", on)
	}
}

func runOnGRPC(ctx context.Context, addr string, out io.Writer) error {
	server := grpc.NewServer()
	pb.RegisterStoreServer(server, newStore())
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	cc, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer cc.Close()
	return tour(ctx, pb.NewStoreClient(cc), out)
}

func runOnMessenger(ctx context.Context, stack msgr.Stack, addr string, out io.Writer) error {
	server := grpcmsgr.NewServer()
	pb.RegisterStoreServer(server, newStore())
	m, err := msgr.New(stack, msgr.Config{Dispatcher: server})
	if err != nil {
		return err
	}
	defer m.Close()
	bound, err := m.Listen(addr)
	if err != nil {
		return err
	}

	cc, err := grpcmsgr.NewClient(m, bound.String())
	if err != nil {
		return err
	}
	defer cc.Close()
	return tour(ctx, pb.NewStoreClient(cc), out)
}
