package dispatch

import "time"

const (
	// Jobs are brief if they typically take less than waking a thread does. One counts for at most
	// longJob, by when the loop's watchdog has as a rule acted.
	briefJob    = 20 * time.Microsecond
	longJob     = 300 * time.Microsecond
	typicalJobs = 32

	// A job that takes blockedJob may have been in a system call. On an errand it would have held
	// up all the others, which is worth it only while that comes to less than briefStall for each
	// job. Such jobs are rare, so it takes more to tell.
	blockedJob = 100 * time.Microsecond
	briefStall = 2 * time.Microsecond
	stallJobs  = 256
)

// A history is how long an executor's jobs have lately taken. It says who should run the next.
type history struct {
	// Both are moving means over jobs: of their times, and of the times of those that blocked in company.
	typical, stall time.Duration
}

// brief reports whether the loop's goroutine had best run jobs itself.
func (h *history) brief() bool { return h.typical < briefJob && h.stall < briefStall }

// add counts a job. It had company if others wanted to run while it did.
func (h *history) add(took time.Duration, company bool) {
	took = min(took, longJob)
	h.typical += (took - h.typical) / typicalJobs
	if took < blockedJob || !company {
		took = 0
	}
	h.stall += (took - h.stall) / stallJobs
}
