// Package notify calls a socket's handler later, for stacks that have no
// descriptor to do it for them.
package notify

import (
	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// A Notifier belongs to one loop. A socket that moves stops its Notifier and
// makes another, so that no call already queued can follow it. Use it on the
// loop.
type Notifier struct {
	task, wake         *eventloop.Task
	handler            msgr.SocketHandler
	readable, writable bool
}

// New returns a Notifier with no handler.
func New(loop *eventloop.Loop) *Notifier {
	n := &Notifier{}
	n.task = loop.NewTask(n.deliver)
	n.wake = loop.NewTask(func() {
		n.readable, n.writable = true, true
		n.deliver()
	})
	return n
}

// Wake has both Readable and Writable called. Unlike the other methods, any
// goroutine may call it.
func (n *Notifier) Wake() { n.wake.Post() }

// SetHandler sets whom to tell, and tells it to try reading.
func (n *Notifier) SetHandler(handler msgr.SocketHandler) {
	n.handler = handler
	n.Readable()
}

// Readable has the handler's Readable called in this turn or the next.
func (n *Notifier) Readable() {
	n.readable = true
	n.task.Defer()
}

// Writable has the handler's Writable called in this turn or the next.
func (n *Notifier) Writable() {
	n.writable = true
	n.task.Defer()
}

// Stop clears the handler.
func (n *Notifier) Stop() { n.handler = nil }

func (n *Notifier) deliver() {
	if n.readable && n.handler != nil {
		n.readable = false
		n.handler.Readable()
	}
	if n.writable && n.handler != nil {
		n.writable = false
		n.handler.Writable()
	}
}
