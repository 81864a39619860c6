//go:build unix

package sorter

import (
	"errors"
	"net"
	"syscall"
)

// peek waits for bytes, and copies them without taking them. It returns zero if the socket has
// ended or failed, or its deadline has passed.
func peek(conn *net.TCPConn, p []byte) (n int) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0
	}
	_ = raw.Read(func(fd uintptr) (isDone bool) {
		n, _, err = syscall.Recvfrom(int(fd), p, syscall.MSG_PEEK)
		return !errors.Is(err, syscall.EAGAIN)
	})
	return max(n, 0)
}
