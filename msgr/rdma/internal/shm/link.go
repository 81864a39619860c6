//go:build linux

package shm

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

const noFD = -1

// A link is the Unix socket between two queue pairs. A packet of four bytes names a file, and either
// brings it or says to forget it. The first brings the page, and its sender's bell. Until that has
// come, a packet of one byte stands in for a ring.
//
// The dialling end listens at a name made from its GID, which is random. The
// other end connects from a name made from its own, so that both know who they
// have found.
type link struct {
	fd             int
	bell, peerBell bell
	shared         shared
	page           *file              // the peer's
	received       map[fileName]*file // and its other files
}

var closedLink = link{fd: noFD, bell: noBell, peerBell: noBell}

func socketName(gid verbs.GID) *unix.SockaddrUnix {
	return &unix.SockaddrUnix{Name: "@asyncmsgr-shm1-" + hex.EncodeToString(gid[:])}
}

func (l *link) open(gid verbs.GID, listen bool) (err error) {
	const backlog = 4
	if l.fd, err = unix.Socket(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0); err != nil {
		l.fd = noFD
	} else if err = unix.Bind(l.fd, socketName(gid)); err == nil && listen {
		err = unix.Listen(l.fd, backlog)
	}
	if err != nil {
		return fmt.Errorf("create a Unix socket: %w", err)
	}
	l.bell, err = newBell()
	return err
}

func (l *link) connect(peer verbs.GID) error {
	err := unix.Connect(l.fd, socketName(peer))
	if errors.Is(err, unix.ECONNREFUSED) {
		return errors.New("the peer is on another host, or in another network namespace")
	}
	if err != nil {
		return fmt.Errorf("connect to the peer's Unix socket: %w", err)
	}
	return sameUser(l.fd)
}

// accept replaces the listener with the peer's connection, which is waiting.
func (l *link) accept(peer verbs.GID) error {
	for {
		fd, from, err := unix.Accept4(l.fd, unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC)
		if err != nil {
			return fmt.Errorf("accept the peer's Unix socket: %w", err)
		}
		if name, ok := from.(*unix.SockaddrUnix); ok && name.Name == socketName(peer).Name {
			l.fd, fd = fd, l.fd
			_ = unix.Close(fd)
			return sameUser(l.fd)
		}
		_ = unix.Close(fd)
	}
}

func sameUser(fd int) error {
	peer, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return fmt.Errorf("ask who the peer is: %w", err)
	}
	if user := os.Geteuid(); int(peer.Uid) != user {
		return fmt.Errorf("the two ends run as different users, %d and %d", user, peer.Uid)
	}
	return nil
}

// events are what the link's owner waits for.
func (l *link) events() [2]unix.EpollEvent {
	return [...]unix.EpollEvent{{Fd: int32(l.fd), Events: unix.EPOLLIN}, {Fd: int32(l.bell), Events: unix.EPOLLIN | unix.EPOLLET}}
}

// tell sends a packet that names a file, with its descriptor or without.
func (l *link) tell(name fileName, rights []byte) error {
	err := unix.Sendmsg(l.fd, binary.NativeEndian.AppendUint32(nil, uint32(name)), rights, nil, unix.MSG_NOSIGNAL)
	if errors.Is(err, unix.EPIPE) || errors.Is(err, unix.ECONNRESET) {
		return nil // A peer that has hung up is noticed by listen, after what it sent first.
	}
	return err
}

var packet [1]byte

// ring wakes the peer. If it fails, the peer has gone or has packets waiting.
func (l *link) ring() {
	if l.peerBell != noBell {
		l.peerBell.ring()
		return
	}
	_, _, _ = unix.RawSyscall6(unix.SYS_SENDTO, uintptr(l.fd), uintptr(unsafe.Pointer(&packet)), 1, unix.MSG_NOSIGNAL, 0, 0)
}

var errHungUp = errors.New("the peer has gone")

// An ear is the room to receive one packet without allocating.
type ear struct {
	header  unix.Msghdr
	vector  unix.Iovec
	data    [4]byte
	control [3]uint64 // aligned, and enough for two descriptors
}

// listen takes one packet, and reports whether there was one.
func (l *link) listen(d *device, e *ear) (bool, error) {
	control := unsafe.Slice((*byte)(unsafe.Pointer(&e.control)), unix.CmsgLen(2*4))
	e.vector = unix.Iovec{Base: &e.data[0], Len: uint64(len(e.data))}
	e.header = unix.Msghdr{Iov: &e.vector, Iovlen: 1, Control: &control[0]}
	e.header.SetControllen(len(control))
	n, _, errno := unix.RawSyscall(unix.SYS_RECVMSG, uintptr(l.fd), uintptr(unsafe.Pointer(&e.header)), unix.MSG_CMSG_CLOEXEC)
	name := fileName(binary.NativeEndian.Uint32(e.data[:]))
	switch {
	case errno == unix.EAGAIN:
		return false, nil
	case errno == unix.ECONNRESET, errno == unix.EINTR:
		return true, nil // A reset comes ahead of the packets that were sent before it.
	case errno != 0 || n == 0:
		return false, errHungUp
	case e.header.Controllen > 0:
		return true, l.receiveFile(d, name, bytes.Clone(control))
	case e.header.Flags&unix.MSG_CTRUNC != 0:
		return false, fmt.Errorf("receive the peer's memory file: %w", unix.EMFILE)
	case int(n) == len(e.data) && l.received[name] != nil:
		d.unmapFile(l.received[name])
		delete(l.received, name)
	}
	return true, nil
}

func (l *link) receiveFile(d *device, name fileName, control []byte) error {
	header, data, _, err := unix.ParseOneSocketControlMessage(control)
	if err != nil {
		return err
	}
	fds, err := unix.ParseUnixRights(&unix.SocketControlMessage{Header: header, Data: data})
	if err != nil || len(fds) == 0 {
		return errors.New("the peer passed something other than a file")
	}
	defer func() {
		for _, fd := range fds {
			if bell(fd) != l.peerBell {
				_ = unix.Close(fd)
			}
		}
	}()
	if l.file(name) != nil || name != pageFile && (l.page == nil || d.provider.Confined || len(l.received) == maxFiles) {
		return errors.New("the peer passed a file out of turn")
	}
	f, err := d.mapFile(fds[0])
	switch {
	case err != nil:
	case name == pageFile:
		if l.page, l.received = f, (map[fileName]*file{}); len(fds) > 1 {
			l.peerBell, err = bellFrom(fds[1])
		}
	default:
		l.received[name] = f
	}
	return err
}

// file returns one of the peer's files, or nil.
func (l *link) file(name fileName) *file {
	if name == pageFile {
		return l.page
	}
	return l.received[name]
}

func (l *link) close(d *device) {
	d.disown(l)
	if l.fd != noFD {
		_ = unix.Close(l.fd)
	}
	l.bell.close()
	l.peerBell.close()
	if l.page != nil {
		d.unmapFile(l.page)
	}
	for _, f := range l.received {
		d.unmapFile(f)
	}
	*l = closedLink
}
