package suite

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// diesWithItsThread has a child killed when the thread that started it ends.
func diesWithItsThread() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}

// pinThread keeps this thread to the nth processor that it may use, from 1.
func pinThread(n int) error {
	var allowed, only unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil || allowed.Count() < n {
		return os.NewSyscallError("sched_getaffinity", err)
	}
	cpu := -1
	for n > 0 {
		if cpu++; allowed.IsSet(cpu) {
			n--
		}
	}
	only.Set(cpu)
	return os.NewSyscallError("sched_setaffinity", unix.SchedSetaffinity(0, &only))
}
