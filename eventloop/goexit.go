package eventloop

import (
	"fmt"
	"runtime/debug"
)

// A callback that calls runtime.Goexit, as t.Fatal does, ends a goroutine that
// holds the baton. A new goroutine inherits the baton, and goes on from the next
// callback.

// rescueOwn is deferred by the loop's own goroutine.
// Out says that it has no baton. If it ends on an errand, the watchdog replaces it.
func (l *Loop) rescueOwn(out *bool) {
	if *out {
		return
	}
	if cause := recover(); cause != nil {
		panic(cause)
	}
	go func() {
		if l.cpu >= 0 {
			_ = l.pin() // If the processor has been taken away, running elsewhere beats hanging.
		}
		l.run()
	}()
}

// rescueGuest is deferred by a goroutine that has borrowed the loop.
func (l *Loop) rescueGuest(returned *bool) {
	if *returned {
		return
	}
	if cause := recover(); cause != nil {
		// The guest must not recover from it: the panic is not its own, and has
		// left the loop in the middle of a turn.
		go panic(fmt.Sprintf("%v\n\n%s", cause, debug.Stack()))
		select {}
	}
	go func() {
		returned := false
		defer l.rescueGuest(&returned)
		l.finishTurn()
		l.endVisit()
		returned = true
	}()
}

// finishTurn makes the calls that an interrupted turn had taken from their queues.
// Timers and pollers keep their places, so the next turn finds them.
func (l *Loop) finishTurn() {
	l.attend()
	l.callWatches()
	l.runBatch()
}
