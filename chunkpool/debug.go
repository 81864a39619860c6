package chunkpool

import (
	"bytes"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"
)

const (
	poisonByte = 0xdb
	// poisonSpan bounds the work for each chunk: only its start is poisoned.
	poisonSpan = 64 << 10
)

var poison = sync.OnceValue(func() []byte { return bytes.Repeat([]byte{poisonByte}, poisonSpan) })

type callers [8]uintptr

// A tracker is a pool's debug mode. A nil tracker has nothing to report.
type tracker struct {
	mu       sync.Mutex
	holders  map[*chunk]callers
	poisoned map[*chunk]struct{}
}

func newTracker() *tracker {
	return &tracker{holders: map[*chunk]callers{}, poisoned: map[*chunk]struct{}{}}
}

func (t *tracker) taken(ch *chunk) {
	var from callers
	runtime.Callers(4, from[:])
	t.mu.Lock()
	defer t.mu.Unlock()
	t.holders[ch] = from
	if _, ok := t.poisoned[ch]; ok {
		delete(t.poisoned, ch)
		if n := min(len(ch.mem), poisonSpan); !bytes.Equal(ch.mem[:n], poison()[:n]) {
			panic("chunkpool: a chunk was written to after its release")
		}
	}
}

func (t *tracker) freed(ch *chunk) {
	copy(ch.mem, poison())
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.holders, ch)
	t.poisoned[ch] = struct{}{}
}

func (t *tracker) forget(r *Region) {
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for i := range r.chunks {
		delete(t.poisoned, &r.chunks[i])
	}
}

// leaks lists the call stacks that hold chunks.
func (t *tracker) leaks() string {
	if t == nil {
		return ""
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	counts := map[string]int{}
	for _, from := range t.holders {
		counts[from.String()]++
	}
	var report strings.Builder
	for _, stack := range slices.Sorted(maps.Keys(counts)) {
		fmt.Fprintf(&report, "\n%d taken at%s", counts[stack], stack)
	}
	return report.String()
}

func (c callers) String() string {
	var text strings.Builder
	frames := runtime.CallersFrames(c[:])
	for frame, _ := frames.Next(); frame.PC != 0; frame, _ = frames.Next() {
		fmt.Fprintf(&text, "\n\t%s %s:%d", frame.Function, frame.File, frame.Line)
	}
	return text.String()
}
