// Package eventloop runs callbacks for descriptors, timers, pollers and posted
// work, one at a time. It runs on Linux's epoll, or anywhere on channels and Go's
// timers ([Config.Portable]).
//
// # The model
//
// Code is "on the loop" while the loop is calling it. Such code needs no locks
// for the state that the loop owns, and must not block. Each method says
// whether it is for code on the loop or for any goroutine.
//
// A turn of the loop takes descriptor events, polls the pollers, fires due
// timers, and then runs posted and deferred tasks, so that output made by a
// batch of input can be flushed once.
//
// # Spinning and sleeping
//
// Waking a thread costs more than most of the work that it wakes for. While
// events follow each other closely the loop spins between them; when they stop,
// or when spinning only keeps another thread from the core, it sleeps. An idle
// loop uses no CPU, and a quiet one sleeps in Go's netpoller, which costs least.
//
// # Guests
//
// For the same reason a goroutine that waits for a loop with nothing else to do
// runs the loop itself ([Loop.Await]), spinning or napping, and one with a little work
// for a sleeping loop does that work itself ([Task.RunOrPost], [Task.RunFirst]). So callbacks never
// overlap, but do not always run on the same goroutine, unless the loop is
// pinned or portable. [Loop.Borrowed] tells a callback which it is.
//
// # Errands
//
// Work that may block, but is as a rule brief, is an [Errand]. The loop's goroutine
// steps out to do it, and a watchdog replaces that goroutine if it stays away.
//
// # Callbacks that do not return
//
// A panic in a callback ends the program, whichever goroutine ran it. A call of
// [runtime.Goexit], which is how t.Fatal stops, ends the callback and the goroutine
// that ran it, even a guest's. The loop goes on, and loses no other work.
package eventloop
