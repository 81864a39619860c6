// Package errno reconciles the error numbers of different systems. Ceph's
// protocols carry Linux's, whatever system an end runs on.
package errno

import (
	"errors"
	"fmt"
	"runtime"
	"syscall"
)

// A Wire is an error number as Linux has it.
type Wire int32

// wireNumbers has the errors that other systems can send and be told.
var wireNumbers = map[syscall.Errno]Wire{
	syscall.EPERM:      1,
	syscall.ENOENT:     2,
	syscall.EIO:        5,
	syscall.EAGAIN:     11,
	syscall.ENOMEM:     12,
	syscall.EACCES:     13,
	syscall.EBUSY:      16,
	syscall.EEXIST:     17,
	syscall.EINVAL:     22,
	syscall.ENOSPC:     28,
	syscall.ERANGE:     34,
	syscall.ENOSYS:     38,
	syscall.EOPNOTSUPP: 95, syscall.EPROTONOSUPPORT: 93,
	syscall.ETIMEDOUT: 110,
	syscall.EALREADY:  114,
	syscall.ESTALE:    116,
	syscall.ECANCELED: 125,
	KeyExpired:        127,
	KeyRejected:       129,
}

// ToWire returns Linux's number for one of this system's errors. On other systems a
// rare error becomes EINVAL.
func ToWire(local syscall.Errno) Wire {
	if runtime.GOOS == "linux" {
		return Wire(local)
	}
	if number, known := wireNumbers[local]; known {
		return number
	}
	return wireNumbers[syscall.EINVAL]
}

// Local undoes [ToWire].
func (w Wire) Local() syscall.Errno {
	if runtime.GOOS == "linux" {
		return syscall.Errno(uint32(w))
	}
	for local, number := range wireNumbers {
		if number == w {
			return local
		}
	}
	return syscall.EINVAL
}

// winsockErrors has the POSIX meanings of what sockets report on Windows. There
// syscall.ECONNREFUSED and its kin are numbers that Go made up, and no call returns.
var winsockErrors = map[syscall.Errno]syscall.Errno{
	64:    syscall.ECONNRESET,    // ERROR_NETNAME_DELETED
	1225:  syscall.ECONNREFUSED,  // ERROR_CONNECTION_REFUSED
	10048: syscall.EADDRINUSE,    // WSAEADDRINUSE
	10049: syscall.EADDRNOTAVAIL, // WSAEADDRNOTAVAIL
	10053: syscall.ECONNRESET,    // WSAECONNABORTED, which a write after a reset gets
	10054: syscall.ECONNRESET,    // WSAECONNRESET
	10058: syscall.EPIPE,         // WSAESHUTDOWN
	10060: syscall.ETIMEDOUT,     // WSAETIMEDOUT
	10061: syscall.ECONNREFUSED,  // WSAECONNREFUSED
}

// Posix returns a socket's error in a form for which errors.Is(err,
// syscall.ECONNREFUSED) and the like hold on every system.
func Posix(err error) error {
	if runtime.GOOS == "windows" {
		return fromWinsock(err)
	}
	return err
}

func fromWinsock(err error) error {
	reported, _ := errors.AsType[syscall.Errno](err)
	if meaning, known := winsockErrors[reported]; known {
		return fmt.Errorf("%w%.0w", err, meaning) // The text stays as it was.
	}
	return err
}
