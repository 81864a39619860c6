package overload

import (
	"runtime"
	"testing"
	"time"
)

// BenchmarkCrowdedHost has eight callers make small calls to another process, and then starts a
// process that only computes for each core.
func BenchmarkCrowdedHost(b *testing.B) {
	for _, name := range []string{"msgr", "grpc"} {
		row(b, name, func(b *testing.B) {
			server := spawn(b, part{System: name, Service: "quick", Count: 1})
			callers := keepCalling(b, 8, dial(b, systems[name], server.addrs[0]), small)
			before := callers.rate(time.Second)
			for range many(runtime.NumCPU()) {
				spawn(b, part{Busy: true})
			}
			reportChange(b, "calls/s", before, callers.rate(3*time.Second))
		})
	}
}
