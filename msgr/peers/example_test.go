package peers_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/msgrtest"
	"github.com/asyncmsgr/asyncmsgr/msgr/peers"
)

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

// Of three replicas one is down. It costs no call, and the write that it misses is reported.
func Example() {
	const typeRead, typeWrite msgr.MessageType = 1, 2
	stack := msgrtest.NewMemory()
	for _, addr := range []string{"10.0.0.1:6800", "10.0.0.2:6800"} {
		daemon, err := msgr.New(stack, msgr.Config{Dispatcher: msgr.DispatcherFunc(func(ctx context.Context, m *msgr.Message) error {
			return m.Reply(ctx, &msgr.Message{})
		})})
		check(err)
		defer daemon.Close()
		_, err = daemon.Listen(addr)
		check(err)
	}
	m, err := msgr.New(stack, msgr.Config{})
	check(err)
	defer m.Close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	needsRepair := func(id string, key []byte) { fmt.Printf("%s lacks %s\n", id, key) }
	key, data := []byte("object-7"), []byte("hello")

	set := peers.New(m, peers.Config{
		OnMissed: func(missed peers.Missed) { needsRepair(missed.ID, missed.Request.Front) },
	})
	set.Update(map[string]peers.Peer{
		"osd.1": {Addr: "10.0.0.1:6800"},
		"osd.2": {Addr: "10.0.0.2:6800"},
		"osd.3": {Addr: "10.0.0.3:6800"},
	})
	ids := []string{"osd.1", "osd.2", "osd.3"} // the replicas of one object

	_, err = set.Quorum(ctx, ids, 2, func(int) *msgr.Message {
		return &msgr.Message{Type: typeWrite, Front: key, Data: data}
	})
	check(err)
	replies, err := set.First(ctx, ids, 1, func(int) *msgr.Message {
		return &msgr.Message{Type: typeRead, Front: key}
	})
	check(err)

	check(set.Wait(ctx))
	fmt.Println(count(replies), "reply")
	// Output:
	// osd.3 lacks object-7
	// 1 reply
}
