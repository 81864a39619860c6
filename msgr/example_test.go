package msgr_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/msgrtest"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

const (
	typeWrite msgr.MessageType = iota + 1
	typeStatus
	typeTrim
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// serve starts a messenger on loopback, and another with a conn to it.
func serve(d msgr.Dispatcher) (client *msgr.Messenger, conn *msgr.Conn, stop func()) {
	server, err := msgr.New(tcp.Stack{}, msgr.Config{Dispatcher: d})
	check(err)
	addr, err := server.Listen("127.0.0.1:0")
	check(err)
	client, err = msgr.New(tcp.Stack{}, msgr.Config{})
	check(err)
	conn, err = client.Connect(addr.String())
	check(err)
	return client, conn, func() { check(errors.Join(client.Close(), server.Close())) }
}

func Example() {
	var mux msgr.Mux
	mux.HandleFunc(typeWrite, func(ctx context.Context, m *msgr.Message) error {
		status := fmt.Sprintf("wrote %d bytes to %s", len(m.Data), m.Front)
		return m.Reply(ctx, &msgr.Message{Type: typeStatus, Front: []byte(status)})
	})
	server, err := msgr.New(tcp.Stack{}, msgr.Config{Name: msgr.OSD(3), Dispatcher: &mux})
	check(err)
	defer server.Close()
	addr, err := server.Listen("127.0.0.1:0")
	check(err)

	client, err := msgr.New(tcp.Stack{}, msgr.Config{})
	check(err)
	defer client.Close()
	conn, err := client.Connect(addr.String()) // It returns at once; messages queue meanwhile.
	check(err)

	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	reply, err := conn.Call(ctx, &msgr.Message{Type: typeWrite, Front: []byte("object-7"), Data: make([]byte, 4096)})
	check(err)
	defer reply.Release()
	fmt.Printf("%v %s\n", conn.Peer().Name, reply.Front)

	_, err = conn.Call(ctx, &msgr.Message{Type: typeTrim})
	fmt.Println(errors.Is(err, msgr.ErrUnhandled))
	// Output:
	// osd.3 wrote 4096 bytes to object-7
	// true
}

// A lossless conn delivers each message once and in order, whatever happens to
// its sockets. Here they are cut after every few thousand bytes.
func Example_lossless() {
	stack := msgrtest.NewFaulty(msgrtest.NewMemory(), msgrtest.Plan{Seed: 1, CutEvery: 5000})

	var next msgr.TID
	count := msgr.DispatcherFunc(func(_ context.Context, m *msgr.Message) error {
		if m.TID == next {
			next++
		}
		return nil
	})
	server, err := msgr.New(stack, msgr.Config{Policy: msgr.StatefulServer, Dispatcher: count})
	check(err)
	_, err = server.Listen("192.0.2.1:6800")
	check(err)

	client, err := msgr.New(stack, msgr.Config{
		Policy: msgr.LosslessClient,
		OnEvent: func(e msgr.Event) {
			if len(e.Unacked) > 0 {
				log.Printf("%v: %d messages may be lost: %v", e.Conn, len(e.Unacked), e.Err)
			}
		},
	})
	check(err)
	conn, err := client.Connect("192.0.2.1:6800")
	check(err)

	ctx := context.Background()
	for tid := range msgr.TID(1000) {
		check(conn.Send(ctx, &msgr.Message{Type: typeWrite, TID: tid}))
	}
	check(client.Shutdown(ctx)) // It returns once the peer has everything.
	check(server.Shutdown(ctx))
	fmt.Println(next, client.Stats().Reconnects > 0)
	// Output: 1000 true
}

// A payload that is built in a pool buffer is sent with no copy.
func ExampleMessenger_Pool() {
	m, conn, stop := serve(msgr.DispatcherFunc(func(ctx context.Context, m *msgr.Message) error {
		// The reply shares the request's memory, too.
		data := m.DataBuf()
		defer data.Release()
		return m.Reply(ctx, &msgr.Message{Bufs: []chunkpool.Buf{data}})
	}))
	defer stop()
	ctx := context.Background()

	block, err := m.Pool().Wait(ctx, 1<<20)
	check(err)
	copy(block.Bytes(), "read from disk")
	reply, err := conn.Call(ctx, &msgr.Message{Type: typeWrite, Bufs: []chunkpool.Buf{block}})
	block.Release() // The conn has a reference of its own for as long as it needs one.
	check(err)
	defer reply.Release()
	fmt.Printf("%d bytes: %.14s\n", len(reply.Data), reply.Data)
	// Output: 1048576 bytes: read from disk
}

// The application's own memory can be lent, and comes back through a callback.
func ExampleConn_Send_lent() {
	_, conn, stop := serve(msgr.DispatcherFunc(func(context.Context, *msgr.Message) error { return nil }))
	defer stop()
	ctx, page := context.Background(), make([]byte, 64<<10)

	free := make(chan struct{})
	lent := chunkpool.Lend(page, func() { close(free) })
	err := conn.Send(ctx, &msgr.Message{Type: typeWrite, Bufs: []chunkpool.Buf{lent}})
	lent.Release()
	<-free // Now page may be changed.
	fmt.Println(err)
	// Output: <nil>
}

// A fast dispatcher must not block, so it hands slow work to another goroutine.
func ExampleMessage_Retain() {
	slow := msgr.Fast(msgr.DispatcherFunc(func(ctx context.Context, m *msgr.Message) error {
		m.Retain()
		go func() {
			defer m.Release()
			time.Sleep(time.Millisecond) // The disk.
			check(m.Reply(ctx, &msgr.Message{Front: m.Front}))
		}()
		return nil
	}))
	_, conn, stop := serve(slow)
	defer stop()

	reply, err := conn.Call(context.Background(), &msgr.Message{Front: []byte("still here")})
	check(err)
	defer reply.Release()
	fmt.Printf("%s\n", reply.Front)
	// Output: still here
}

// After a fence, nothing more that the peer sent can reach a dispatcher.
func ExampleConn_MarkDown() {
	_, conn, stop := serve(nil)
	defer stop()
	ctx := context.Background()

	conn.MarkDown()
	check(conn.Wait(ctx))
	fmt.Println(errors.Is(conn.Err(), msgr.ErrClosed))
	// Output: true
}
