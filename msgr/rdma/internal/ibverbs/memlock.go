package ibverbs

import "golang.org/x/sys/unix"

// MemlockLimit returns how many bytes the kernel lets this process pin, if it
// sets a limit.
func MemlockLimit() (bytes uint64, limited bool) {
	var capabilities [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &capabilities[0])
	if err == nil && capabilities[0].Effective&(1<<unix.CAP_IPC_LOCK) != 0 {
		return 0, false
	}
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) != nil {
		return 0, false // The kernel will say when it is enough.
	}
	return limit.Cur, limit.Cur != unix.RLIM_INFINITY
}
