package bench

import (
	"context"
	"time"
)

// idleSettling is how long idle conns are left alone before they are measured.
const idleSettling = 300 * time.Millisecond

// A cost is what the two processes used while a phase ran.
type cost struct {
	clientCPU, serverCPU time.Duration
	allocs               uint64
	idle                 *IdleCost
}

// A reading is one counter of each process.
type reading struct{ client, server uint64 }

func (r *run) read(probe Tag) (reading, error) {
	server, err := r.ask(probe)
	return reading{client: measure(probe), server: server}, err
}

// change returns how far a counter of each process moves while work runs.
func (r *run) change(probe Tag, work func() error) (reading, error) {
	before, err := r.read(probe)
	if err != nil {
		return reading{}, err
	}
	if err := work(); err != nil {
		return reading{}, err
	}
	after, err := r.read(probe)
	if err != nil {
		return reading{}, err
	}
	return reading{
		client: max(after.client, before.client) - before.client,
		server: max(after.server, before.server) - before.server,
	}, nil
}

// meter returns the cost of work. Counting allocations stops the world, so it
// lies outside the count of CPU time.
func (r *run) meter(work func() error) (cost, error) {
	var cpu reading
	allocs, err := r.change(probeAllocs, func() (err error) {
		cpu, err = r.change(probeCPU, work)
		return err
	})
	if err != nil {
		return cost{}, err
	}
	return cost{
		clientCPU: time.Duration(cpu.client),
		serverCPU: time.Duration(cpu.server),
		allocs:    allocs.client + allocs.server,
	}, nil
}

// idle opens the conns and measures what it costs to keep them. The first conn
// carries the questions, so the costs for each conn are those of the rest.
func (r *run) idle(addr string) (cost, error) {
	if err := r.dial(addr, 1); err != nil {
		return cost{}, err
	}
	if err := r.sleep(idleSettling); err != nil { // The server may still be ending the conns of an earlier run.
		return cost{}, err
	}
	var goroutines reading
	memory, err := r.change(probeMemory, func() (err error) {
		goroutines, err = r.change(probeGoroutines, func() error {
			if err := r.dial(addr, r.Conns-1); err != nil {
				return err
			}
			return r.sleep(idleSettling)
		})
		return err
	})
	if err != nil {
		return cost{}, err
	}
	used, err := r.meter(func() error {
		r.measured.Store(&phase{start: now(), duration: r.Duration})
		return r.sleep(r.Duration)
	})
	if err != nil {
		return cost{}, err
	}
	added := float64(max(1, r.Conns-1))
	used.idle = &IdleCost{
		BytesPerConn:      round(float64(memory.server) / added),
		GoroutinesPerConn: round(float64(goroutines.server) / added),
		ServerCPUPercent:  round(100 * used.serverCPU.Seconds() / r.Duration.Seconds()),
		ClientCPUPercent:  round(100 * used.clientCPU.Seconds() / r.Duration.Seconds()),
	}
	return used, nil
}

func (r *run) sleep(d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-r.ctx.Done():
		return context.Cause(r.ctx)
	}
}
