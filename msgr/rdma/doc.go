// Package rdma carries a messenger's byte streams over reliable queue pairs: on a
// card through libibverbs, or between processes of one host through shared memory.
//
//	m, err := msgr.New(rdma.Stack{}, config)
//
// Nothing else changes. Addresses are still "host:port", and msgr.SocketInfo says
// what each conn got, and why it got nothing better.
//
// # Providers
//
// The stack is written once, against a small verbs interface. [Verbs] loads
// libibverbs at run time, so one binary runs on hosts with and without it. [SHM]
// enforces a card's rules on shared memory, and joins only processes of one user. With
// msgr.Config.Auth a peer there sees only what is sent to it. Without, it can read the
// pool, which saves a copy. It can never write there.
//
// # Sending
//
// The stream is cut into sends that fit the peer's receive buffers. A send gathers
// from the caller's chunks with no copy, unless it is short or in too many pieces:
// then it is pulled up into one buffer. A long piece marked as bulk is not sent at
// all. It is exposed to the peer, which READs it into the buffer that its reader
// has posted, and then it is withdrawn. On a card nothing else is ever open to remote
// access. With memory windows that takes no system call; elsewhere each
// megabyte is registered, off the loop.
//
// # Receiving
//
// Each loop polls its own completion queues, and lends the chunks that arrive to
// the reader. The file read.go has the rules.
//
// A send needs a credit, and each credit stands for a posted receive, so a reader
// that stops holds up only its own peer. A socket always has 2 credits for data and
// 3 for control. While it is busy it gets more, up to [Stack.MaxCredits], from a
// stock that the sockets of its completion queue share.
//
// A Ceph peer knows nothing of this. It gets bare chunks of its own size, and a
// receive queue to itself, and is held back by the card's retries.
//
// # Memory
//
// A region of the pool is registered when it is first used. A card pins what is
// registered, so the stacks of a process keep within three quarters of its memlock
// limit. Receive buffers come first. Past that budget data is copied through memory
// that is registered already, and [Stats] counts the copies.
//
// To send from the application's own memory with no copy, map it outside the Go
// heap and pass it to chunkpool.Adopt. That works on a card; shared memory can share
// only a pool, and copies anything else.
//
// # Set-up and teardown
//
// No loop waits for a peer or for a card's firmware. Finding a port, making,
// connecting and destroying a queue pair, registering memory and rdma_cm's commands
// all run on other goroutines, in order for each socket.
//
// # Faults
//
// A port that goes down, a device that is removed, a broken queue and a dead peer
// each end the sockets concerned. Their readers get the bytes that had arrived, and
// then the error. A device that comes back is opened again for the next socket.
//
// # The source
//
//	setup_*.go     the two ways to set up: over TCP, and by rdma_cm
//	candidate.go   the five calls by which either makes a socket
//	socket.go      a socket and its parts: read, fetch, write, send, expose, receive, close
//	dialect*.go    what a send means to one of our own, and to Ceph
//	overflow.go    where shared memory puts a send that is longer than its receive
//	queue*.go      what the sockets of one completion queue share; poll.go drives them
//	device.go      an open device, with memory*.go and budget.go
//	control.go     the calls that are made off the loops
package rdma
