// Command grpc runs an ordinary gRPC server and client over RDMA. Only the
// listener and the dialler know that it is not TCP.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"os"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/netconn"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
)

func main() {
	addr := flag.String("listen", "127.0.0.1:0", "an RDMA device's `address`, or loopback for shared memory")
	flag.Parse()
	if err := run(context.Background(), rdma.Stack{}, *addr, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, stack rdma.Stack, addr string, out io.Writer) error {
	network, err := netconn.Open(stack, netconn.Config{})
	if err != nil {
		return err
	}
	defer network.Close()
	listener, err := network.Listen(addr)
	if err != nil {
		return err
	}

	server := grpc.NewServer()
	healthpb.RegisterHealthServer(server, health.NewServer())
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	var info msgr.SocketInfo
	dial := func(ctx context.Context, addr string) (net.Conn, error) {
		conn, err := network.Dial(ctx, addr)
		if err == nil {
			info = conn.(*netconn.Conn).Info()
		}
		return conn, err
	}
	client, err := grpc.NewClient("passthrough:///"+listener.Addr().String(),
		grpc.WithContextDialer(dial), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer client.Close()
	reply, err := healthpb.NewHealthClient(client).Check(ctx, &healthpb.HealthCheckRequest{})
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(out, "%v, over %s on %s\n", reply.Status, info.Stack, info.Provider)
	return err
}
