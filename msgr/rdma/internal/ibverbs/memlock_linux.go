package ibverbs

import (
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// MemlockLimit returns how many bytes the kernel lets this process pin, if it
// sets a limit.
func MemlockLimit() (bytes uint64, limited bool) {
	if mayLockAnything() {
		return 0, false
	}
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) != nil {
		return 0, false // The kernel will say when it is enough.
	}
	return limit.Cur, limit.Cur != unix.RLIM_INFINITY
}

// mayLockAnything reports whether we have CAP_IPC_LOCK where it counts. The root of
// a rootless container has it too, but only within its own user namespace.
func mayLockAnything() bool {
	var capabilities [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &capabilities[0])
	return err == nil && capabilities[0].Effective&(1<<unix.CAP_IPC_LOCK) != 0 && inFirstUserNamespace()
}

// inFirstUserNamespace knows that namespace by its map of every user to itself. A
// kernel with no map has no other namespaces.
func inFirstUserNamespace() bool {
	users, err := os.ReadFile("/proc/self/uid_map")
	return err != nil || mapsEveryUser(string(users))
}

func mapsEveryUser(uidMap string) bool {
	return slices.Equal(strings.Fields(uidMap), []string{"0", "0", "4294967295"})
}
