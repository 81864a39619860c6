package peers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

var (
	// ErrUnknownPeer means that an id is not a member's. Its code is not CodeNotFound, which a caller
	// would take for news of what it asked for.
	ErrUnknownPeer error = &codedError{"peers: the set has no such peer", msgr.CodeFailedPrecondition}
	// ErrWrongIdentity means that a peer has not proved its [Peer.Identity]. It wraps [msgr.ErrAuth].
	ErrWrongIdentity error = &codedError{"peers: wrong identity", msgr.ErrAuth}
	// ErrDropped means that a set gave up on a write whose quorum had been met.
	ErrDropped error = &codedError{"peers: the straggler was dropped", context.Canceled}

	errTooManyStragglers = fmt.Errorf("%w: the peer has all that Config.StragglerBytes allows", ErrDropped)
	errStraggledTooLong  = fmt.Errorf("%w: Config.StragglerTime has passed", ErrDropped)

	errUnwanted   error = &codedError{"cancelled, since the outcome no longer depended on it", context.Canceled}
	errNotAsked   error = notRun{errors.New("not asked")}
	errOverBudget error = notRun{&codedError{"not asked, since it is overloaded too", msgr.ErrOverloaded}}
)

// A codedError wraps another for its code, and leaves out its text.
type codedError struct {
	text string
	kind error
}

func (e *codedError) Error() string { return e.text }
func (e *codedError) Unwrap() error { return e.kind }

// notRun is the error of a call that no peer has had.
type notRun struct{ error }

func (e notRun) Unwrap() error { return e.error }

func (e notRun) Is(target error) bool {
	if code, ok := target.(msgr.Code); ok {
		return code == msgr.CodeOf(e.error)
	}
	return target == msgr.ErrNotRun
}

// causeOf is context.Cause, except that it never says that a call did not run. That would be
// another call's error, with which this one has been cancelled.
func causeOf(ctx context.Context) error {
	cause := context.Cause(ctx)
	if errors.Is(cause, msgr.ErrNotRun) {
		return &codedError{cause.Error(), ctx.Err()}
	}
	return cause
}

// A Failure is why one peer gave no reply.
type Failure struct {
	ID  string
	Err error
}

// An Error says what happened at each peer of a call that has failed.
//
// To errors.Is and errors.As it is what all the errors that decided the call have in common: the
// context's, the last peer's for Any, or else those of the peers that failed. So it is CodeNotFound
// only if each of them said so. If their codes differ, its own is CodeUnavailable. It is
// [msgr.ErrNotRun] only if the request ran at no peer.
type Error struct {
	// Needed is how many replies would have done, and Got how many there were.
	Needed, Got int
	Failures    []Failure

	causes []error
}

func newError(needed, got int, failures []Failure, causes []error) error {
	return &Error{Needed: needed, Got: got, Failures: failures, causes: causes}
}

func errorsOf(failures []Failure) (errs []error) {
	for _, f := range failures {
		errs = append(errs, f.Err)
	}
	return errs
}

// maxListed bounds the failures in an error's text.
const maxListed = 16

// Error lists the first 16 failures.
func (e *Error) Error() string {
	var parts []string
	for _, f := range e.Failures[:min(len(e.Failures), maxListed)] {
		parts = append(parts, fmt.Sprintf("%s: %v", f.ID, f.Err))
	}
	if more := len(e.Failures) - len(parts); more > 0 {
		parts = append(parts, fmt.Sprintf("and %d more", more))
	}
	if e.Needed > 1 {
		return fmt.Sprintf("peers: %d of %d replies: %s", e.Got, e.Needed, strings.Join(parts, "; "))
	}
	return "peers: " + strings.Join(parts, "; ")
}

// code returns that of all the causes, if they agree.
func (e *Error) code() (code msgr.Code, isAgreed bool) {
	if len(e.causes) == 0 {
		return msgr.CodeUnavailable, false
	}
	code = msgr.CodeOf(e.causes[0])
	if slices.ContainsFunc(e.causes, func(cause error) bool { return msgr.CodeOf(cause) != code }) {
		return msgr.CodeUnavailable, false
	}
	return code, true
}

// Is is for errors.Is.
func (e *Error) Is(target error) bool {
	if code, ok := target.(msgr.Code); ok {
		own, _ := e.code()
		return code == own
	}
	all := e.causes
	if target == msgr.ErrNotRun {
		if all = errorsOf(e.Failures); e.Got > 0 {
			return false
		}
	}
	return len(all) > 0 && !slices.ContainsFunc(all, func(err error) bool { return !errors.Is(err, target) })
}

// As is for errors.As.
func (e *Error) As(target any) bool {
	own, isAgreed := e.code()
	if code, ok := target.(*msgr.Code); ok {
		*code = own
		return true
	}
	return isAgreed && errors.As(e.causes[0], target)
}
