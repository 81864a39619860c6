//go:build unix

package portable

import (
	"os"
	"syscall"
)

func setOption(fd uintptr, name string, level, option, value int) error {
	return os.NewSyscallError("set "+name, syscall.SetsockoptInt(int(fd), level, option, value))
}

func setTrafficClass(fd uintptr, ipv6 bool, class int) error {
	err := setOption(fd, "IP_TOS", syscall.IPPROTO_IP, syscall.IP_TOS, class)
	if !ipv6 {
		return err
	}
	// Linux needed that for this socket's IPv4 peers. macOS may refuse it.
	return setOption(fd, "IPV6_TCLASS", syscall.IPPROTO_IPV6, syscall.IPV6_TCLASS, class)
}
