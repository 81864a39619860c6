//go:build !linux && !windows

package errno

import "syscall"

// These keep the numbers that Linux gives EKEYEXPIRED and EKEYREJECTED, which macOS
// does not use.
const (
	KeyExpired  = syscall.Errno(127)
	KeyRejected = syscall.Errno(129)
)
