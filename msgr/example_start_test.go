package msgr_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/peers"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

// Handlers that may block, a deadline, an error with a code, and a stop that fails no call.
func Example_calls() {
	const typeRead msgr.MessageType = 1
	var objects sync.Map
	objects.Store("object-7", []byte("hello"))

	read := msgr.DispatcherFunc(func(ctx context.Context, m *msgr.Message) error {
		data, found := objects.Load(string(m.Front))
		if !found {
			return msgr.Errorf(msgr.CodeNotFound, "there is no %s", m.Front)
		}
		return m.Reply(ctx, &msgr.Message{Data: data.([]byte)})
	})
	var mux msgr.Mux
	mux.Handle(typeRead, msgr.Concurrent(256, read)) // up to 256 at once, and each may block

	server, err := msgr.New(tcp.Stack{}, msgr.Config{Dispatcher: &mux})
	check(err)
	addr, err := server.Listen("127.0.0.1:0")
	check(err)

	client, err := msgr.New(tcp.Stack{}, msgr.Config{})
	check(err)
	defer client.Close()
	conn, err := client.Connect(addr.String()) // It returns at once; calls wait for the dial.
	check(err)

	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	reply, err := conn.Call(ctx, &msgr.Message{Type: typeRead, Front: []byte("object-7")})
	check(err)
	defer reply.Release()
	fmt.Printf("%s\n", reply.Data)

	_, err = conn.Call(ctx, &msgr.Message{Type: typeRead, Front: []byte("object-8")})
	fmt.Println(errors.Is(err, msgr.CodeNotFound), msgr.CodeOf(err)) // true not-found

	check(server.Shutdown(ctx))
	// Output:
	// hello
	// true not-found
}

// A call to a server that has stopped did not run, so a set makes it elsewhere.
func Example_replicas() {
	var servers []*msgr.Messenger
	var addrs []string
	for id := range int64(2) {
		answer := msgr.DispatcherFunc(func(ctx context.Context, m *msgr.Message) error {
			return m.Reply(ctx, &msgr.Message{Front: fmt.Append(nil, "written by ", msgr.OSD(id))})
		})
		server, err := msgr.New(tcp.Stack{}, msgr.Config{Dispatcher: answer})
		check(err)
		defer server.Close()
		addr, err := server.Listen("127.0.0.1:0")
		check(err)
		servers, addrs = append(servers, server), append(addrs, addr.String())
	}
	client, err := msgr.New(tcp.Stack{}, msgr.Config{})
	check(err)
	defer client.Close()

	ctx := context.Background()
	check(servers[0].Shutdown(ctx))
	set := peers.New(client, peers.Config{})
	set.Update(map[string]peers.Peer{"osd.0": {Addr: addrs[0]}, "osd.1": {Addr: addrs[1]}})
	reply, err := set.Any(ctx, []string{"osd.0", "osd.1"}, &msgr.Message{Type: typeWrite})
	check(err)
	defer reply.Release()
	fmt.Printf("%s\n", reply.Front)
	// Output: written by osd.1
}
