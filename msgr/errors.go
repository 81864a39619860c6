package msgr

import (
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"syscall"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// What became of a conn or a call.
var (
	// ErrClosed means that this end closed the conn or the messenger. It
	// wraps net.ErrClosed.
	ErrClosed = fmt.Errorf("msgr: %w", net.ErrClosed)
	// ErrReset means that a session ended, or began again, through no wish of
	// this end. It is wrapped together with the cause.
	ErrReset = errors.New("msgr: conn reset")
	// ErrQueueFull means that a dispatcher's send found the queue and its
	// reserve full. The message was not queued.
	ErrQueueFull = errors.New("msgr: send queue is full")
	// ErrOverloaded means that the peer was too busy for a call: it could not have finished by
	// its deadline, or was nested too deeply to wait. It did not run. It wraps ErrQueueFull.
	ErrOverloaded error = overloaded{}
	// ErrGoingAway means that a call did not run, because the peer is closing. It is
	// safe to make it again, elsewhere or later. It wraps ErrPeerClosed.
	ErrGoingAway = fmt.Errorf("msgr: the call did not run: the conn is being %w", ErrPeerClosed)
	// ErrNotRun is wrapped by the error of a call that certainly did not run, and so is
	// safe to make again. A handler that returns such an error does not pass that on.
	ErrNotRun = errors.New("msgr: the call did not run")
	// ErrUnhandled means that nothing handles a message's type. A dispatcher
	// returns it to say so, and the peer's Call then fails with it.
	ErrUnhandled = errors.New("msgr: no handler for the message's type")
)

// Why a conn failed. A socket's own errors, such as syscall.ECONNREFUSED, are
// wrapped in the same way.
var (
	// ErrRemoteReset means that the peer restarted or dropped the session.
	ErrRemoteReset = proto.ErrPeerRestart
	// ErrPeerClosed means that the peer closed the conn in good order.
	ErrPeerClosed = proto.ErrPeerClosed
	// ErrUnresponsive means that the peer missed a deadline: for liveness, the
	// handshake, or the rest of a payload.
	ErrUnresponsive = proto.ErrUnresponsive
	// ErrExpired means that the peer stayed away past Config.SessionExpiry.
	ErrExpired = proto.ErrExpired
	// ErrAuth means that one end refused the other's credentials or modes.
	ErrAuth = proto.ErrAuth
	// ErrIncompatible means that the peer is not the one dialled, or lacks a
	// protocol, stack or feature that is required.
	ErrIncompatible = proto.ErrIncompatible
	// ErrProtocol means that the peer's bytes were damaged or made no sense.
	ErrProtocol = wire.ErrMalformed
	// ErrTampered is the ErrProtocol of a frame in secure mode that was altered,
	// repeated or put out of order on its way.
	ErrTampered = proto.ErrTampered
	// ErrTooLarge means that a message exceeds one end's Config.MaxMessageSize.
	// When Send returns it, the conn is unharmed.
	ErrTooLarge = proto.ErrTooLarge
)

type overloaded struct{}

func (overloaded) Error() string { return "msgr: the peer is overloaded" }
func (overloaded) Unwrap() error { return ErrQueueFull }

// A RemoteError is the error of a call whose handler failed, or did not reply. It wraps an [*Error].
type RemoteError struct {
	// Text is that of the error that the peer's dispatcher returned, cut to 1 KiB.
	Text string

	cause error
}

// Error quotes the text, which comes from the peer.
func (e *RemoteError) Error() string {
	return fmt.Sprintf("msgr: the peer's handler failed: %q", e.Text)
}

// Unwrap returns the [*Error].
func (e *RemoteError) Unwrap() error { return e.cause }

const maxRemoteError = 1024

// A callError is what the messenger, and not a handler, has to say of a call.
type callError struct {
	cause  error
	notRun bool
}

func notRun(cause error) error { return &callError{cause, true} }

func (e *callError) Error() string { return e.cause.Error() }
func (e *callError) Unwrap() error { return e.cause }

func (e *callError) Is(target error) bool {
	if code, ok := target.(Code); ok {
		return code == CodeOf(e.cause)
	}
	return e.notRun && target == ErrNotRun
}

// A secondHand is the application's error, from a call of its own, as the cause of a conn's end. It
// hides what would say that this conn's calls did not run.
type secondHand struct{ cause error }

func (e *secondHand) Error() string      { return e.cause.Error() }
func (e *secondHand) As(target any) bool { return errors.As(e.cause, target) }

func (e *secondHand) Is(target error) bool {
	return !slices.Contains([]error{ErrNotRun, ErrOverloaded, ErrGoingAway, ErrPeerClosed}, target) && errors.Is(e.cause, target)
}

var (
	errMarkedDown      = fmt.Errorf("%w: the conn was marked down", ErrClosed)
	errMessengerClosed = fmt.Errorf("%w: the messenger was closed", ErrClosed)
	errClosing         = fmt.Errorf("%w: the conn was closed", ErrClosed)
	errWaitOnLoop      = errors.New("msgr: a fast dispatcher cannot wait, nor can anything else that runs on a loop")
	errWaitInCallback  = errors.New("msgr: a handler or callback waits for a conn for only a second, since the conn may be waiting for it")
	errCallbackExited  = errors.New("the callback ended its goroutine")
	errHandlerExited   = fmt.Errorf("%w: the handler panicked or ended its goroutine, without a reply", CodeInternal)
	errNoReply         = errors.New("the request was released without a reply")
)

func resetError(cause error) error { return fmt.Errorf("%w: %w", ErrReset, cause) }

// hungUp reports whether a socket's error says only that the peer has closed it.
func hungUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}
