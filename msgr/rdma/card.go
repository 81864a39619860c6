package rdma

import (
	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/affinity"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/ibverbs"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

func loadCard() (verbs.Provider, error) { return ibverbs.Load() }

// completionVector picks the vector for the completion queue of the loop with
// the given place in its group. A pinned loop is then woken by an interrupt on
// its own processor, if the device has one there.
func completionVector(device string, vectors int, loop *eventloop.Loop, index int) int {
	cpu, pinned := loop.CPU()
	m := affinity.Map{Count: vectors}
	if pinned {
		m = affinity.Read(device, vectors)
	}
	return m.Choose(index, cpu, pinned)
}

// VectorForCPU returns the first completion vector of the named device whose
// interrupt cpu may take. It reports false if there is none, or if the device
// exposes no affinity. The answer is a hint: interrupts can be moved.
func VectorForCPU(device string, cpu int) (vector int, found bool) {
	devices, _ := ibverbs.Survey() // With no devices, nothing is found.
	for _, d := range devices {
		if d.Name == device {
			return affinity.Read(device, d.Limits.Vectors).Find(cpu)
		}
	}
	return 0, false
}
