package multipath_test

import (
	"context"
	"fmt"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func Example() {
	ctx := context.Background()
	echo := msgr.DispatcherFunc(func(ctx context.Context, m *msgr.Message) error { return m.Reply(ctx, m) })

	stacks := map[string]msgr.Stack{"tcp": tcp.Stack{}, "rdma": rdma.Stack{}}
	server := must(msgr.New(multipath.Stack{Stacks: stacks}, msgr.Config{Dispatcher: echo}))
	defer server.Close()
	peer := must(server.Listen("tcp://127.0.0.1:0")).String()
	second := must(server.Listen("rdma://127.0.0.1:0")).String()

	paths := []multipath.Path{{Stack: "tcp", Addr: peer}, {Stack: "rdma", Addr: second}}
	client := must(msgr.New(multipath.Stack{
		Stacks: stacks,
		Paths:  map[string][]multipath.Path{peer: paths},
		Policy: multipath.MinInflight,
	}, msgr.Config{}))
	defer client.Close()
	conn := must(client.Connect(peer))
	must(conn.Ping(ctx))

	network, _ := multipath.Find(client.Network())
	if err := network.DisconnectPath(peer, paths[0]); err != nil {
		panic(err)
	}
	reply := must(conn.Call(ctx, &msgr.Message{Front: []byte("still here")}))
	defer reply.Release()

	socket := network.Stats()[0]
	fmt.Println(string(reply.Front), "with", socket.Policy.Status())
	fmt.Println("tcp is", socket.Paths[0].State, "and rdma carried it:", socket.Paths[1].SentBytes > 0)
	// Output:
	// still here with min-inflight (MI: 1)
	// tcp is disconnected and rdma carried it: true
}
