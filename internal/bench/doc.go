// Package bench puts the same work on the messenger and on anything else that
// carries messages, and measures it.
//
// # The work
//
// A client sends requests of one size, and a server answers each with eight
// bytes, as a storage daemon answers a write. [Run] connects, warms up, lets the
// conns drain, measures, and lets them drain again, so each request that it
// counts was both sent and answered while the clock ran.
//
// A [Load] makes the requests a daemon's calls instead, with replies of any size and
// handlers that take time. [Daemon] and [Multiplexer] carry those.
//
// # Systems
//
// A [System] only moves bytes. On the client a [Flow] decides what to send and
// keeps the score; on the server a [Responder] decides what to answer. So every
// system pays the same for the harness, and that is little: in a closed loop
// there is no lock, no allocation, and at high rates a clock reading for one
// request in thirteen.
//
// A request is a [Tag] and a payload, and its reply is a Tag. Run asks the
// server for its CPU time and allocations with tags as well, so a system needs
// no second channel, and the server may be on another host.
package bench
