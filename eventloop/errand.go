package eventloop

import "time"

// The loop's goroutine takes a turn after each errandSlice, which sends what its errands have made. The
// far end then works while this one does. After maxSlices in a row, it is time for other processors.
const (
	errandSlice = 40 * time.Microsecond
	maxSlices   = 4
)

// An Errand is work that a turn has made ready, such as handlers to run. It may block, but is
// expected to take less time than waking another thread for it would.
type Errand interface {
	// Do works, off the loop, for about as long as it is given, and reports whether to call it again.
	Do(limit time.Duration) (more bool)
	// Delegate has other goroutines do what is left. It must not block, and may be called at any
	// time, during Do too.
	Delegate()
}

// Run has the loop's own goroutine step out after this turn, to do an errand. If that takes long,
// another goroutine takes its place after 0.2 to 1 ms. Where none could, the errand is delegated. Call
// it on the loop.
func (l *Loop) Run(e Errand) {
	if !l.canBeLeft() || l.borrowed {
		l.readied = true
		e.Delegate()
	} else if n := len(l.errands); n == 0 || l.errands[n-1] != e {
		l.errands = append(l.errands, e)
	}
}

// runErrands is the loop's own goroutine, with the baton. It reports false if that has been replaced
// meanwhile, and otherwise has the baton again. Out is set while it has none.
func (l *Loop) runErrands(out *bool) bool {
	errands, done := l.errands, 0
	l.absences++
	absence := l.absences
	l.away.Store(absence)
	l.readied, *out = false, true
	began := l.stepOut(leastAbsence)
	for spent := time.Duration(0); !errands[done].Do(errandSlice - spent); {
		if done++; done == len(errands) || l.away.Load() != absence {
			break
		}
		if spent = time.Since(l.epoch) - began; spent >= errandSlice {
			break
		}
	}
	if !l.away.CompareAndSwap(absence, 0) {
		errands[min(done, len(errands)-1)].Delegate()
		return false
	}
	l.resume()
	*out = false
	l.errands = errands[:copy(errands, errands[done:])]
	clear(errands[len(l.errands):])
	if l.slices++; len(l.errands) == 0 || l.slices >= maxSlices {
		l.delegateErrands(l.errands[:0])
	}
	l.readClock()
	l.resumeTasks() // What they have made goes out before the loop looks for more.
	return true
}

// delegateErrands takes an empty list for the next.
func (l *Loop) delegateErrands(empty []Errand) {
	for _, e := range l.errands {
		l.readied = true
		e.Delegate()
	}
	l.errands, l.slices = empty, 0
}
