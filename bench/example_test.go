package bench_test

import (
	"context"
	"fmt"
	"log"

	"github.com/asyncmsgr/asyncmsgr/bench"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

// Any stack can be measured, and verified, as the built-in ones are.
func ExampleRun() {
	system := bench.Messenger{Stack: tcp.Stack{}}
	server, err := system.NewServer()
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	addr, err := server.Listen("127.0.0.1:0")
	if err != nil {
		log.Print(err)
		return
	}

	load := bench.Workload{Size: 4 * bench.KiB, Window: 32, Count: 1000, Verify: true}
	result, err := bench.Run(context.Background(), system, addr.String(), load)
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Println(result.Messages, "answered:", result.Summary())
	// Output: 1000 answered: 0 lost, 0 duplicated, 0 reordered, 0 corrupt
}
