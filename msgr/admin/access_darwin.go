package admin

import (
	"errors"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// listenPrivately can set the mode only once the file exists. Another user who
// connects before that is refused by [Server.admit].
func listenPrivately(path string) (net.Listener, error) {
	listener, err := net.Listen("unix", path)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, 0o600); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

func peerUserOf(fd uintptr) (int, error) {
	peer, err := unix.GetsockoptXucred(int(fd), unix.SOL_LOCAL, unix.LOCAL_PEERCRED)
	if err != nil {
		return 0, err
	}
	return int(peer.Uid), nil
}
