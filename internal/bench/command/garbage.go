package command

import (
	"context"
	"sync/atomic"
)

const (
	garbageMakers = 20
	// Each keeps its latest garbageKept objects, so that the collector has a heap to mark.
	garbageKept = 1024
	garbageSize = 1024
)

// makeGarbage starts goroutines that allocate as fast as they can until ctx ends.
// They stand for the rest of a busy daemon, which competes for its processors and
// keeps its collector running.
func makeGarbage(ctx context.Context) {
	var ended atomic.Bool
	context.AfterFunc(ctx, func() { ended.Store(true) })
	for range garbageMakers {
		go func() {
			kept := make([][]byte, garbageKept)
			for i := 0; !ended.Load(); i++ {
				kept[i%garbageKept] = make([]byte, garbageSize)
			}
		}()
	}
}
