package tcp

import (
	"net"
	"net/netip"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// sort hands a new socket over only if it is for the messenger. Meanwhile the socket is package
// net's, which is what any other server wants.
func (l *listener) sort(fd int, remote netip.AddrPort) {
	file := os.NewFile(uintptr(fd), "")
	conn, err := net.FileConn(file)
	_ = file.Close()
	if err == nil {
		tcp := conn.(*net.TCPConn)
		l.network.options.portable().Apply(tcp)
		if !l.network.host.Sorter.Sort(l.closing, tcp) {
			return
		}
		fd, err = duplicate(tcp)
		_ = conn.Close()
	}
	if err != nil {
		l.network.host.Logger.Debug().Err(err).Stringer("peer", remote).Msg("tcp: a new socket was dropped")
		return
	}
	l.handOver(fd, remote)
}

// duplicate returns a descriptor of our own for one of package net's.
func duplicate(socket syscall.Conn) (fd int, err error) {
	raw, err := socket.SyscallConn()
	if err != nil {
		return noFD, err
	}
	err = control(raw, func(original int) (err error) {
		fd, err = unix.FcntlInt(uintptr(original), unix.F_DUPFD_CLOEXEC, 0)
		return err
	})
	return fd, err
}
