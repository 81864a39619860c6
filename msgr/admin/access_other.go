//go:build !linux && !darwin

package admin

import (
	"errors"
	"fmt"
	"net"
	"runtime"
)

var errNoPeerUser = fmt.Errorf("%w: on %s the socket cannot tell which user a client is", errors.ErrUnsupported, runtime.GOOS)

func listenPrivately(string) (net.Listener, error) { return nil, errNoPeerUser }
func peerUserOf(uintptr) (int, error)              { return 0, errNoPeerUser }
