package msgr

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/proto"
)

// A Code says what kind of failure a call had. The codes and their numbers are gRPC's.
// A Code is an error, so a handler can return or wrap one, and its caller can test for it
// with errors.Is.
type Code uint8

// The codes.
const (
	CodeOK Code = iota
	CodeCanceled
	CodeUnknown
	CodeInvalidArgument
	CodeDeadlineExceeded
	CodeNotFound
	CodeAlreadyExists
	CodePermissionDenied
	CodeResourceExhausted
	CodeFailedPrecondition
	CodeAborted
	CodeOutOfRange
	CodeUnimplemented
	CodeInternal
	CodeUnavailable
	CodeDataLoss
	CodeUnauthenticated
)

// String returns the code's name, such as "not-found".
func (c Code) String() string {
	return enumName(c, "ok", "canceled", "unknown", "invalid-argument", "deadline-exceeded", "not-found",
		"already-exists", "permission-denied", "resource-exhausted", "failed-precondition", "aborted",
		"out-of-range", "unimplemented", "internal", "unavailable", "data-loss", "unauthenticated")
}

// Error returns the same as String.
func (c Code) Error() string { return c.String() }

// Is makes a code match the standard library's error of the same meaning, such as
// [fs.ErrNotExist]. So those cross the wire.
func (c Code) Is(target error) bool {
	for _, standard := range standardCodes {
		if standard.code == c {
			return standard.err == target
		}
	}
	return false
}

type codedError struct {
	err  error
	code Code
}

var standardCodes = []codedError{
	{context.DeadlineExceeded, CodeDeadlineExceeded},
	{context.Canceled, CodeCanceled},
	{fs.ErrNotExist, CodeNotFound},
	{fs.ErrExist, CodeAlreadyExists},
	{fs.ErrPermission, CodePermissionDenied},
}

// ownCodes has the more particular errors first, since a reset wraps its cause.
var ownCodes = []codedError{
	{ErrUnhandled, CodeUnimplemented},
	{proto.ErrCephLacksIt, CodeUnimplemented},
	{ErrTooLarge, CodeResourceExhausted},
	{ErrAuth, CodeUnauthenticated},
	{ErrIncompatible, CodeFailedPrecondition},
	{ErrInsecure, CodeFailedPrecondition},
	{ErrReset, CodeUnavailable},
	{ErrClosed, CodeUnavailable},
	{ErrPeerClosed, CodeUnavailable},
	{ErrQueueFull, CodeResourceExhausted},
	{errWaitOnLoop, CodeFailedPrecondition},
}

// CodeOf returns the code that err wraps. It also knows this package's errors, those of a
// context, and those of io/fs. It is CodeOK for nil, and CodeUnknown for any other.
func CodeOf(err error) Code {
	if err == nil {
		return CodeOK
	}
	if code, ok := errors.AsType[Code](err); ok && code != CodeOK {
		return code
	}
	for _, known := range [...][]codedError{ownCodes, standardCodes} {
		for _, k := range known {
			if errors.Is(err, k.err) {
				return k.code
			}
		}
	}
	return CodeUnknown
}

// MaxDetails bounds [Error.Details].
const MaxDetails = 16 * kib

// An Error is a failure with all that can cross the wire. A handler returns or wraps one,
// and its caller finds it with errors.As. A Ceph peer gets nothing.
type Error struct {
	Code Code
	// Text is cut to 1 KiB on its way.
	Text string
	// Details and Metadata are the application's. If they are over [MaxDetails] or
	// [MaxMetadata], the caller gets CodeInternal and a text that says so.
	Details  []byte
	Metadata Metadata
}

// Errorf returns an [*Error] with a formatted text.
func Errorf(code Code, format string, args ...any) error {
	return &Error{Code: code, Text: fmt.Sprintf(format, args...)}
}

// Error returns the text, or else the code's name.
func (e *Error) Error() string {
	if e.Text == "" {
		return e.Code.String()
	}
	return e.Text
}

// Unwrap returns the code.
func (e *Error) Unwrap() error { return e.Code }
