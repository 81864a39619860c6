// Package shm is a verbs provider made of shared memory, for processes of one
// user that share a host and a network namespace.
//
// # How it works
//
// Each queue pair has a page: a sealed memory file that only it writes, and
// that its peer maps read-only. The page holds the send queue, a slot for each
// send. An inline send lies in its slot. Any other leaves references there: to
// copies in the page for short segments, and for long ones to the sender's
// registered memory, whose file the peer also maps read-only. The receiver copies
// from there when it polls, and so does a READ. No peer ever writes to our memory,
// and every offset that it gives us is checked.
//
// A Unix socket joins the two ends. It carries the files, rings a bell when the
// peer has said that it is not polling, and hangs up when the peer dies.
//
// # What it shares with a card
//
// It refuses what a card would: a bad key, a full queue, too many segments, more
// requests than the completion queue could hold. Only a polled completion frees
// a send's slot, and an error flushes the rest. It has type 2 memory windows. A [Profile] adds the
// restrictions of particular cards.
//
// Unlike a card it hides nothing from a peer that ignores the keys: that peer
// can read the whole of each file, as a process of the same user could anyway.
package shm

// DeviceName is the name of the provider's one device.
const DeviceName = "shm"
