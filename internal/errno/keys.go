//go:build linux || windows

package errno

import "syscall"

// These are EKEYEXPIRED and EKEYREJECTED, which not every system has.
const (
	KeyExpired  = syscall.EKEYEXPIRED
	KeyRejected = syscall.EKEYREJECTED
)
