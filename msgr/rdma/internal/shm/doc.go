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
// from there when it polls, and so does a READ. Every file is sealed against
// writing before it is passed, and every offset that a peer gives us is checked.
//
// A peer can read the whole of each file that it is given. So memory that it must not
// see, or cannot map, is registered without its file, and a send from there is copied to
// the page. If either end is [Provider.Confined], all are, and only the pages are passed.
//
// A Unix socket joins the two ends. It carries the files, and hangs up when the peer dies. Each
// end also passes an eventfd, which the other rings when that end has said that it is not polling.
//
// # What it shares with a card
//
// It refuses what a card would: a bad key, a full queue, too many segments, more
// requests than the completion queue could hold. Only a polled completion frees
// a send's slot, and an error flushes the rest. It has type 2 memory windows. A [Profile] adds the
// restrictions of particular cards.
package shm

// DeviceName is the name of the provider's one device.
const DeviceName = "shm"
