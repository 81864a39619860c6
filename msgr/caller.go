package msgr

import (
	"reflect"
	"runtime"
)

// A role is what the current goroutine is doing for a messenger.
type role uint8

const (
	application role = iota
	queuedDispatcher
	fastDispatcher
)

var fastEntry, queuedEntry uintptr

func init() {
	fastEntry = reflect.ValueOf((*Conn).dispatchFast).Pointer()
	queuedEntry = reflect.ValueOf((*Conn).runDispatchQueue).Pointer()
}

// caller finds out whether a dispatcher is calling, from its own stack. A mark
// in the context would be cheaper, but a dispatcher that passed any other
// context would then hang its loop. It takes a microsecond, so ask only when
// about to wait.
func caller() role {
	var pcs [64]uintptr
	for skip := 2; ; skip += len(pcs) {
		n := runtime.Callers(skip, pcs[:])
		for _, pc := range pcs[:n] {
			switch runtime.FuncForPC(pc - 1).Entry() {
			case fastEntry:
				return fastDispatcher
			case queuedEntry:
				return queuedDispatcher
			}
		}
		if n < len(pcs) {
			return application
		}
	}
}
