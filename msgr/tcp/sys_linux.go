package tcp

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strconv"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The calls that move data cannot block and are bounded in size, so they are
// made raw, without telling the Go scheduler.

// maxPieces is how many pieces one system call takes.
const maxPieces = 256

// A vector gathers the pieces for one system call.
type vector struct {
	header unix.Msghdr
	pieces [maxPieces]unix.Iovec
	count  int
	bytes  int
}

func (v *vector) full() bool { return v.count == maxPieces }

func (v *vector) add(p []byte) {
	if len(p) > 0 {
		v.pieces[v.count].Base = &p[0]
		v.pieces[v.count].SetLen(len(p))
		v.count++
		v.bytes += len(p)
	}
}

func (v *vector) send(fd int) (int, unix.Errno) {
	return v.transfer(unix.SYS_SENDTO, unix.SYS_SENDMSG, fd, unix.MSG_NOSIGNAL)
}

func (v *vector) receive(fd int) (int, unix.Errno) {
	return v.transfer(unix.SYS_RECVFROM, unix.SYS_RECVMSG, fd, 0)
}

// transfer makes the call and empties v. The plain call is cheaper than the
// vectored one, so a single piece takes that.
func (v *vector) transfer(plain, vectored uintptr, fd int, flags uintptr) (int, unix.Errno) {
	var n uintptr
	errno := unix.EINTR
	for errno == unix.EINTR {
		if only := &v.pieces[0]; v.count == 1 {
			n, _, errno = unix.RawSyscall6(plain, uintptr(fd), uintptr(unsafe.Pointer(only.Base)), uintptr(only.Len), flags, 0, 0)
		} else {
			v.header.Iov = only
			v.header.SetIovlen(v.count)
			n, _, errno = unix.RawSyscall(vectored, uintptr(fd), uintptr(unsafe.Pointer(&v.header)), flags)
		}
	}
	clear(v.pieces[:v.count]) // Lent memory must not be kept alive.
	v.count, v.bytes = 0, 0
	if errno != 0 {
		return 0, errno
	}
	return int(n), 0
}

// discardInput drops what has arrived, and reports whether the stream is over.
func discardInput(fd int) (ended bool) {
	const everything = 1 << 30
	n, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(fd), 0, everything, unix.MSG_TRUNC, 0, 0)
	return n == 0 || errno != 0 && errno != unix.EAGAIN
}

// undelivered reports whether the peer has yet to acknowledge some bytes, and
// still can. The socket is shut down, and its FIN counts as one in the queue.
func undelivered(fd int) bool {
	if _, err := unix.Getpeername(fd); err != nil {
		return false
	}
	n, err := unix.IoctlGetInt(fd, unix.SIOCOUTQ)
	return err == nil && n > 1
}

// reset closes fd with an RST, and drops what is undelivered.
func reset(fd int) {
	_ = unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
	_ = unix.Close(fd)
}

// apply sets the options on a socket that is yet to connect or listen. Accepted
// sockets inherit them.
func (s Stack) apply(fd int, ipv6 bool) error {
	var errs []error
	set := func(name string, level, option, value int) {
		if value != 0 {
			errs = append(errs, os.NewSyscallError("set "+name, unix.SetsockoptInt(fd, level, option, value)))
		}
	}
	set("SO_SNDBUF", unix.SOL_SOCKET, unix.SO_SNDBUF, s.SendBuffer)
	set("SO_RCVBUF", unix.SOL_SOCKET, unix.SO_RCVBUF, s.ReceiveBuffer)
	if !s.Nagle {
		set("TCP_NODELAY", unix.IPPROTO_TCP, unix.TCP_NODELAY, 1)
	}
	if seconds := int(s.probeInterval() / time.Second); seconds > 0 {
		set("SO_KEEPALIVE", unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1)
		set("TCP_KEEPIDLE", unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, seconds)
		set("TCP_KEEPINTVL", unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, seconds)
	}
	class := s.trafficClass()
	set("IP_TOS", unix.IPPROTO_IP, unix.IP_TOS, class)
	if ipv6 {
		set("IPV6_TCLASS", unix.IPPROTO_IPV6, unix.IPV6_TCLASS, class)
	}
	return errors.Join(errs...)
}

// checkBuffers tries the buffers' sizes on a socket. Linux cuts one that is above its limit
// with no error, and stops tuning it, which leaves it smaller than if it had not been set.
func (s Stack) checkBuffers() error {
	if s.SendBuffer == 0 && s.ReceiveBuffer == 0 {
		return nil
	}
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("socket", err)
	}
	defer unix.Close(fd)
	check := func(field string, option, size int, limit string) error {
		got, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, option)
		if got /= 2; err == nil && got < size { // The kernel adds as much again, for its bookkeeping.
			return fmt.Errorf("%s is %d, and the kernel allows %d: raise %s, or leave it zero", field, size, got, limit)
		}
		return err
	}
	return errors.Join(s.apply(fd, false),
		check("SendBuffer", unix.SO_SNDBUF, s.SendBuffer, "net.core.wmem_max"),
		check("ReceiveBuffer", unix.SO_RCVBUF, s.ReceiveBuffer, "net.core.rmem_max"))
}

// startConnect returns a new socket whose connect is under way.
func (s Stack) startConnect(source netip.Addr, to netip.AddrPort) (int, error) {
	family := unix.AF_INET
	if to.Addr().Is6() {
		family = unix.AF_INET6
	}
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return noFD, os.NewSyscallError("socket", err)
	}
	err = s.apply(fd, to.Addr().Is6())
	if err == nil && source.IsValid() {
		// Leaving the port to connect lets many sockets share one.
		_ = unix.SetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1)
		err = callWithAddr("bind to "+source.String(), unix.Bind, fd, netip.AddrPortFrom(source, 0))
	}
	if err == nil {
		err = callWithAddr("connect", unix.Connect, fd, to)
	}
	if err != nil && !errors.Is(err, unix.EINPROGRESS) {
		_ = unix.Close(fd)
		return noFD, err
	}
	return fd, nil
}

// connectResult returns the outcome of a connect that has ended.
func connectResult(fd int) error {
	code, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ERROR)
	if err == nil && code != 0 {
		err = unix.Errno(code)
	}
	return os.NewSyscallError("connect", err)
}

func callWithAddr(name string, call func(int, unix.Sockaddr) error, fd int, addr netip.AddrPort) error {
	ip, port := addr.Addr(), int(addr.Port())
	if ip.Is4() {
		return os.NewSyscallError(name, call(fd, &unix.SockaddrInet4{Addr: ip.As4(), Port: port}))
	}
	zone, err := zoneIndex(ip.Zone())
	if err != nil {
		return err
	}
	return os.NewSyscallError(name, call(fd, &unix.SockaddrInet6{Addr: ip.As16(), Port: port, ZoneId: zone}))
}

func zoneIndex(zone string) (uint32, error) {
	if index, err := strconv.ParseUint(zone, 10, 32); err == nil || zone == "" {
		return uint32(index), nil
	}
	device, err := net.InterfaceByName(zone)
	if err != nil {
		return 0, fmt.Errorf("zone %q: %w", zone, err)
	}
	return uint32(device.Index), nil
}

func localAddr(fd int) netip.AddrPort {
	addr, _ := unix.Getsockname(fd)
	return addrPort(addr)
}

func addrPort(addr unix.Sockaddr) netip.AddrPort {
	switch addr := addr.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(addr.Addr), uint16(addr.Port))
	case *unix.SockaddrInet6:
		ip := netip.AddrFrom16(addr.Addr).Unmap()
		if addr.ZoneId != 0 {
			ip = ip.WithZone(strconv.FormatUint(uint64(addr.ZoneId), 10))
		}
		return netip.AddrPortFrom(ip, uint16(addr.Port))
	}
	return netip.AddrPort{}
}
