package portable

import (
	"os"
	"syscall"
)

func setOption(fd uintptr, name string, level, option, value int) error {
	return os.NewSyscallError("set "+name, syscall.SetsockoptInt(syscall.Handle(fd), level, option, value))
}

// setTrafficClass does nothing: Windows marks packets by its own QoS policy.
func setTrafficClass(uintptr, bool, int) error { return nil }
