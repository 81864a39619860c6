package rdma

import (
	"errors"
	"fmt"
	"runtime"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// checkSystem says why no provider could run on the host, if none could. The
// package compiles everywhere, so that a program can choose its stack at run time.
func checkSystem(host msgr.Host) error {
	switch {
	case runtime.GOOS != "linux":
		return fmt.Errorf("%w: this stack needs Linux, and the system is %s: use tcp.Stack", errors.ErrUnsupported, runtime.GOOS)
	case host.Loops.Loops()[0].Portable():
		return fmt.Errorf("%w: this stack needs Linux's epoll, and the loops are portable: use tcp.Stack", errors.ErrUnsupported)
	}
	return nil
}
