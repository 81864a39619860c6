//go:build linux

package rdma_test

import (
	"context"
	"fmt"
	"log"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
)

func Example() {
	if err := echoOnce(rdma.Stack{Provider: rdma.SHM}); err != nil {
		log.Fatal(err)
	}
	// Output:
	// 1048576 bytes came back over rdma/shm
	// 1 run was left for the peer to READ
}

func echoOnce(stack rdma.Stack) error {
	echo := msgr.DispatcherFunc(func(ctx context.Context, m *msgr.Message) error {
		return m.Reply(ctx, &msgr.Message{Data: m.Data})
	})
	server, err := msgr.New(stack, msgr.Config{Dispatcher: echo})
	if err != nil {
		return err
	}
	defer server.Close()
	addr, err := server.Listen("127.0.0.1:0")
	if err != nil {
		return err
	}

	client, err := msgr.New(stack, msgr.Config{})
	if err != nil {
		return err
	}
	defer client.Close()
	conn, err := client.Connect(addr.String())
	if err != nil {
		return err
	}
	reply, err := conn.Call(context.Background(), &msgr.Message{Data: make([]byte, 1<<20)})
	if err != nil {
		return err
	}
	defer reply.Release()

	socket := conn.Stats().Socket
	fmt.Printf("%d bytes came back over %s/%s\n", len(reply.Data), socket.Stack, socket.Provider)
	fmt.Println(rdma.Networks(client.Network())[0].Stats().RunsSent, "run was left for the peer to READ")
	return nil
}
