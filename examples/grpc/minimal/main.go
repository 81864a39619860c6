// Command minimal is the program that docs/grpc.md prints.
package main

import (
	"context"
	"fmt"
	"log"

	"google.golang.org/grpc/health"
	pb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/grpcmsgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

func main() {
	server := grpcmsgr.NewServer()
	pb.RegisterHealthServer(server, health.NewServer())
	m, err := msgr.New(tcp.Stack{}, msgr.Config{Dispatcher: server}) // or rdma.Stack{}
	if err != nil {
		log.Panic(err)
	}
	defer m.Close()
	addr, err := m.Listen("127.0.0.1:0")
	if err != nil {
		log.Panic(err)
	}

	cc, err := grpcmsgr.NewClient(m, addr.String())
	if err != nil {
		log.Panic(err)
	}
	defer cc.Close()
	reply, err := pb.NewHealthClient(cc).Check(context.Background(), &pb.HealthCheckRequest{})
	if err != nil {
		log.Panic(err)
	}
	fmt.Println("the server is", reply.Status)
}
