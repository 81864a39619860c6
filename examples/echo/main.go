// Command echo starts a server, and calls it.
package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

func main() {
	stack := tcp.Stack{} // Or rdma.Stack{}: nothing else changes.

	echo := msgr.DispatcherFunc(func(ctx context.Context, m *msgr.Message) error {
		return m.Reply(ctx, &msgr.Message{Data: m.Data})
	})
	server := must(msgr.New(stack, msgr.Config{Name: msgr.OSD(0), Dispatcher: msgr.Concurrent(256, echo)}))
	defer server.Close()
	addr := must(server.Listen("127.0.0.1:0"))

	client := must(msgr.New(stack, msgr.Config{}))
	defer client.Close()
	conn := must(client.Connect(addr.String()))

	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	reply := must(conn.Call(ctx, &msgr.Message{Data: []byte("hello")}))
	defer reply.Release()
	fmt.Printf("%v says %s\n", conn.Peer().Name, reply.Data)
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
