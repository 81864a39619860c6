package eventloop_test

import (
	"fmt"
	"log"
	"time"

	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
)

// A timer writes to a pipe, and a watch reads from it.
func Example() {
	var pipe [2]int
	if err := unix.Pipe2(pipe[:], unix.O_NONBLOCK|unix.O_CLOEXEC); err != nil {
		log.Panic(err)
	}
	defer unix.Close(pipe[0])
	defer unix.Close(pipe[1])

	loop, err := eventloop.New(eventloop.Config{})
	if err != nil {
		log.Panic(err)
	}
	defer loop.Close()

	heard := make(chan string, 1)
	loop.Post(func() {
		_, err := loop.Watch(pipe[0], eventloop.Readable, func(eventloop.Events) {
			var buf [16]byte
			if n, err := unix.Read(pipe[0], buf[:]); err == nil {
				heard <- string(buf[:n])
			}
		})
		if err != nil {
			log.Panic(err)
		}
		loop.NewTimer(func() { _, _ = unix.Write(pipe[1], []byte("tick")) }).Reset(time.Millisecond)
	})
	fmt.Println(<-heard)
	// Output: tick
}
