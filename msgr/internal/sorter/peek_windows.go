package sorter

import (
	"net"

	"golang.org/x/sys/windows"
)

// peek is as on Unix. Here a look would block, so it first has package net wait for bytes.
func peek(conn *net.TCPConn, p []byte) int {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0
	}
	var n uint32
	isFirst := true
	_ = raw.Read(func(fd uintptr) (isDone bool) {
		if isFirst {
			isFirst = false
			return false
		}
		flags := uint32(windows.MSG_PEEK)
		if windows.WSARecv(windows.Handle(fd), &windows.WSABuf{Len: uint32(len(p)), Buf: &p[0]}, 1, &n, &flags, nil, nil) != nil {
			n = 0
		}
		return true
	})
	return int(n)
}
