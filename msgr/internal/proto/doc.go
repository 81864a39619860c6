// Package proto is the msgr2.1 state machine. It has no socket, lock, clock or
// goroutine: bytes and the time go in; bytes, events and a deadline come out.
//
// A [Link] is the protocol on one socket: framing, and the handshake up to the
// point where the peer says which session it wants. A [Session] is a conn: its
// queues, numbers and cookies, which outlive any link.
//
//	Link     decoder, encoder, handshake, authentication, renewal, liveness
//	Session  identity, redial, closing, and:
//	         Sender    a queue of flows, and for each link a writer with its grants and pacer
//	         Receiver  acks, and for each link the transfers that are arriving
//
// What is only for Ceph is in ceph.go.
//
// # Driving it
//
// Give a socket's bytes to [Link.Receive] and do what the returned [Step] asks.
// Call [Link.Fill] and write out [Link.Out]. Call Expire at each Deadline. After
// anything that touches a session, take its events, and compare [Session.Link]
// with the link that you have a socket for: a link that has gone has failed, and
// a new one that has not started needs dialling.
//
// A session and its link belong to one goroutine. An accepted link is moved to
// its session's before [Session.Accept], so that each decision is atomic, and
// Ceph's state of "changing sockets" does not exist here.
package proto
