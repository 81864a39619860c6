package bench

import (
	"runtime"
	"sync"
)

// A Responder works out the replies for one conn. The zero Responder is ready,
// and is safe for concurrent use.
type Responder struct {
	mu    sync.Mutex
	flows map[uint16]*sequence
}

// Answer returns the reply to a request. Payload is the whole of it. A nil Responder
// can answer any request that is not checked.
func (r *Responder) Answer(tag Tag, payload []byte) Tag {
	if tag&(tagProbe|tagChecked) == 0 {
		return tag
	}
	return r.examine(tag, payload)
}

func (r *Responder) examine(tag Tag, payload []byte) Tag {
	if tag.isProbe() {
		return answerTo(tag)
	}
	reply := tag
	if !isPattern(payload, tag) {
		reply |= tagCorrupt
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	if r.flows == nil {
		r.flows = map[uint16]*sequence{}
	}
	seen := r.flows[tag.flow()]
	if seen == nil {
		seen = new(sequence)
		r.flows[tag.flow()] = seen
	}
	return reply | seen.see(tag.sequence())
}

func answerTo(probe Tag) Tag { return probe.kind() | Tag(measure(probe))&maxAnswer }

// measure returns what a probe asks about this process.
func measure(probe Tag) uint64 {
	switch probe {
	case probeCPU:
		return uint64(cpuTime())
	case probeAllocs:
		// Unlike runtime/metrics, this counts what each thread has yet to report.
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return stats.Mallocs
	case probeMemory:
		return settledMemory()
	case probeGoroutines:
		return uint64(runtime.NumGoroutine())
	default:
		return 0
	}
}
