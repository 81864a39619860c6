// Package stream carries one ordered byte stream, in each direction, over
// several links. It is the core of a multipath socket, and has no descriptor,
// clock, lock or goroutine: links and time are its [Driver]'s to supply, so a
// simulation can stand in for both.
//
// # Sending
//
// Write cuts a segment only when a path has room for it, and keeps the bytes
// until the peer has all of the stream up to there. Each segment remembers the
// paths that hold a copy, and one rule does all failover: a segment with no copy
// on a usable path is sent again, ahead of new data.
//
// # Receiving
//
// The reader pulls. A read from the stream is a read from a link, and a posted
// buffer is posted in slices to the links, so bytes that arrive in order are
// not copied. Bytes that arrive early wait in the reorder buffer. Bytes that
// the reader leaves on a link for [Delay] move to the store, so that the
// frames behind them are still heard.
//
// The peer sends only within a window that starts at the reader's position.
// That bounds both buffers, and a missing segment always has room, because it
// lies before the ones that are waiting for it.
//
// # What is said again
//
// A link either delivers a frame or fails. So a frame that matters to the whole
// stream is sent on every path, and on each that joins, and needs no timer.
package stream
