package chunkpool_test

import (
	"fmt"
	"log"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
)

// Two queues share parts of one chunk, which is free when both are done with it.
func Example() {
	pool, err := chunkpool.New(chunkpool.Config{MaxBytes: 64 << 20})
	if err != nil {
		log.Panic(err)
	}
	defer pool.Close()

	buf, err := pool.Get(len("header:payload"))
	if err != nil {
		log.Panic(err)
	}
	copy(buf.Bytes(), "header:payload")

	var received, forwarded chunkpool.List
	received.Append(buf) // The list takes over our reference.
	received.ShareTo(&forwarded, len("header:"), len("payload"))
	received.Reset()
	fmt.Printf("%s, chunks in use: %d\n", forwarded.Pieces()[0].Bytes(), pool.Stats().InUseChunks)

	forwarded.Reset()
	fmt.Println("chunks in use:", pool.Stats().InUseChunks)
	// Output:
	// payload, chunks in use: 1
	// chunks in use: 0
}
