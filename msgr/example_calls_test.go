package msgr_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

func ExampleConcurrent() {
	const typeWrite = 1
	store := msgr.DispatcherFunc(func(context.Context, *msgr.Message) error {
		id, version := 7, 3
		return msgr.Errorf(msgr.CodeFailedPrecondition, "chunk %d is at version %d", id, version)
	})
	var mux msgr.Mux
	mux.Handle(typeWrite, msgr.Concurrent(256, store)) // up to 256 at once, and each may block
	_, conn, stop := serve(&mux)
	defer stop()

	_, err := conn.Call(context.Background(), &msgr.Message{Type: typeWrite})
	fmt.Println(msgr.CodeOf(err), errors.Is(err, msgr.ErrNotRun))
	fmt.Println(err)
	// Output:
	// failed-precondition false
	// msgr: the peer's handler failed: "chunk 7 is at version 3"
}

func ExampleWrap() {
	var mux msgr.Mux
	mux.Handle(0, msgr.Concurrent(16, echo))
	dispatcher := msgr.Wrap(&mux, func(next msgr.Dispatcher) msgr.Dispatcher {
		return msgr.DispatcherFunc(func(ctx context.Context, m *msgr.Message) error {
			if m.Metadata.Get("token") != "open sesame" {
				return msgr.CodeUnauthenticated
			}
			return next.Dispatch(ctx, m)
		})
	})
	_, conn, stop := serve(dispatcher)
	defer stop()

	for _, token := range []string{"open barley", "open sesame"} {
		reply, err := conn.Call(context.Background(), &msgr.Message{Metadata: msgr.Metadata{"token": {token}}})
		fmt.Println(msgr.CodeOf(err))
		if err == nil {
			reply.Release()
		}
	}
	// Output:
	// unauthenticated
	// ok
}

func ExampleConn_Call_into() {
	const typeRead = 2
	_, conn, stop := serve(msgr.DispatcherFunc(func(ctx context.Context, m *msgr.Message) error {
		return m.Reply(ctx, &msgr.Message{Data: []byte("from the disk")})
	}))
	defer stop()
	ctx, page := context.Background(), make([]byte, 4096)

	reply, err := conn.Call(ctx, &msgr.Message{Type: typeRead, Into: chunkpool.Lend(page, nil)})
	check(err)
	defer reply.Release() // reply.Data is page[:n].
	fmt.Printf("%s\n", page[:len(reply.Data)])
	// Output: from the disk
}

func ExampleConn_OpenStream() {
	const typePut = 3
	_, conn, stop := serve(msgr.Concurrent(16, msgr.DispatcherFunc(func(ctx context.Context, m *msgr.Message) error {
		n, err := io.Copy(io.Discard, m.Stream())
		if err != nil {
			return err
		}
		return m.Reply(ctx, &msgr.Message{Front: fmt.Appendf(nil, "stored %d bytes", n)})
	})))
	defer stop()
	ctx, file := context.Background(), strings.NewReader(strings.Repeat("x", 3_000_000))

	stream, err := conn.OpenStream(ctx, &msgr.Message{Type: typePut})
	check(err)
	defer stream.Close()
	_, err = io.Copy(stream, file)
	check(err)
	reply, err := stream.Finish()
	check(err)
	defer reply.Release()
	fmt.Printf("%s\n", reply.Front)
	// Output: stored 3000000 bytes
}

func ExampleLogTo() {
	var config msgr.Config
	config.Logger = msgr.LogTo(slog.Default())
	m, err := msgr.New(tcp.Stack{}, config)
	check(err)
	defer m.Close()
}
