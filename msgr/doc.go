// Package msgr is a messenger for distributed storage systems. It speaks Ceph's
// msgr2.1 over any [Stack]: TCP, RDMA, several paths at once, or one of your own.
//
// A [Messenger] listens and connects. A [Conn] carries [Message] values both
// ways, and outlives the sockets under it. Messages arrive at a [Dispatcher],
// and changes of state at [Config.OnEvent].
//
// # Calls and streams
//
// [Conn.Call] sends a request and waits for its answer, and [Conn.OpenStream] starts a call
// with many messages each way. A handler marked with [Concurrent] gets the caller's deadline
// and cancellation in its context. Errors cross the wire with a [Code], and [ErrNotRun] says
// when it is safe to try again.
//
// # Delivery
//
// A conn's one-way messages of one priority and depth of nesting reach a handler in
// the order that they were sent. So do its requests, and the messages of one stream.
// A reply may pass any of them, and when room is short a one-way message may pass a request.
//
// A lossy conn delivers at most once. It ends at its first fault, and says so. A
// lossless conn reconnects and replays, and so delivers exactly once for as long as
// its session lives; if the peer restarts or stays away too long, an [Event] says so
// and returns the messages that it had not acknowledged. An acknowledgement means
// received, not processed. [Policy] chooses between the two.
//
// # Ownership
//
// [Conn.Send] has finished with a message's slices when it returns. Pool buffers
// in [Message.Bufs] are shared, not copied, and must not change afterwards. A
// received message is valid until its dispatcher returns, unless it is retained.
// The reply to a [Conn.Call] belongs to the caller, who releases it.
//
// # Goroutines
//
// Every method of Messenger and Conn is safe for concurrent use. A dispatcher
// runs off the event loops and may block: each conn's messages and events come
// one at a time, while different conns are dispatched concurrently. One marked
// with [Concurrent] handles many at once. One marked with [Fast] runs on the
// conn's loop, and must not block. A panic in any of them ends the program.
//
// # Bounds
//
// Every queue has a [Throttle]. A slow dispatcher makes its peer's Send wait. Replies, and
// the calls that a handler makes with its own context, have room that other messages cannot
// take, so a chain of calls can always finish. A dispatcher's other sends never wait for
// long: they use a reserve, and then fail with [ErrQueueFull].
package msgr
