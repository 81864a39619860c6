// Package insight is what only reports: tables of times and errors, the names of gRPC's methods, and
// the log's level and limits. It imports nothing of the messenger, and so cannot change what that does.
package insight

import "unicode/utf8"

// The requests of package grpcmsgr have the types from FirstRPC to LastRPC, and their method's
// name in Front.
const (
	FirstRPC = 0xff00
	LastRPC  = FirstRPC + 2

	// MaxName bounds the bytes of a name that is reported.
	MaxName = 256
)

// IsRPC reports whether a request of a type may have a method.
func IsRPC[T ~uint16](t T) bool { return t >= FirstRPC && t <= LastRPC }

// Method returns a request's front if that is the name of a method, and otherwise nil. It is the
// sender's word: text, but not safe for a terminal.
func Method[T ~uint16](t T, front []byte) []byte {
	if IsRPC(t) && len(front) > 0 && front[0] == '/' && len(front) <= MaxName && utf8.Valid(front) {
		return front
	}
	return nil
}
