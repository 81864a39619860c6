package eventloop

import "golang.org/x/sys/unix"

func pinThread(cpu int) error {
	if cpu < 0 {
		return unix.EINVAL
	}
	var set unix.CPUSet
	set.Set(cpu)
	return unix.SchedSetaffinity(0, &set)
}

// yieldCore lets another thread that wants this core have it.
func yieldCore() { _, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) }

// coreSwitches returns how often this thread has let another have its core while
// it could have run.
func coreSwitches() int64 {
	var usage unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_THREAD, &usage) // It fails only for bad arguments.
	return usage.Nivcsw
}
