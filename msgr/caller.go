package msgr

import (
	"reflect"
	"runtime"
	"strings"
	"sync/atomic"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
)

// A role is what the current goroutine is doing for a messenger, whichever one.
type role uint8

const (
	application role = iota
	// inCallback is a plain or concurrent dispatcher, an event handler or authentication. It may
	// wait, but Close waits for it.
	inCallback
	// onLoop is a fast dispatcher, or anything else that a loop has called. It must not wait.
	onLoop
)

var (
	loopPackage = reflect.TypeFor[eventloop.Loop]().PkgPath() + "."
	// roles has the functions of ours that call the application.
	roles map[string]role
)

func init() {
	name := func(fn reflect.Value) string { return runtime.FuncForPC(fn.Pointer()).Name() }
	roles = map[string]role{
		name(reflect.ValueOf((*request).Run)):         inCallback,
		name(reflect.ValueOf((*pendingEvent).handle)): inCallback,
		name(reflect.ValueOf((*exchange).run)):        inCallback,
		name(reflect.ValueOf((*worker).runApart)):     onLoop,
	}
}

// caller finds out from its own stack whether the messenger is calling itself, through
// the application. What a message may do follows from its context. This is only the guard
// against a wait that could never end, since a callback may pass any context at all. It takes a
// microsecond, so ask only when about to wait.
func caller() role {
	var pcs [64]uintptr
	for skip := 2; ; skip += len(pcs) {
		n := runtime.Callers(skip, pcs[:])
		for _, pc := range pcs[:n] {
			name := runtime.FuncForPC(pc - 1).Name()
			if strings.HasPrefix(name, loopPackage) {
				return onLoop
			}
			if role, ok := roles[name]; ok {
				return role
			}
		}
		if n < len(pcs) {
			return application
		}
	}
}

// loopsInCallbacks counts the loops, of all messengers, that may be running the
// application's code. While there is none, Call need not ask who its caller is. The count
// is spread over cache lines, so that loops do not contend for it.
var loopsInCallbacks [4]struct {
	atomic.Int32
	_ [60]byte
}

var workersMade atomic.Uint32

func nextCallbackCounter() *atomic.Int32 {
	return &loopsInCallbacks[workersMade.Add(1)%uint32(len(loopsInCallbacks))].Int32
}

// CanWait returns an error if it is called on a loop, as by a [Fast] dispatcher. A library that
// waits for other goroutines' calls asks this first, since there it would wait for ever.
func CanWait() error {
	if callerIsOnLoop() {
		return notRun(errWaitOnLoop)
	}
	return nil
}

// callerIsOnLoop is caller() == onLoop, and as a rule costs next to nothing.
func callerIsOnLoop() bool {
	n := &loopsInCallbacks
	return n[0].Load()|n[1].Load()|n[2].Load()|n[3].Load() != 0 && caller() == onLoop
}
