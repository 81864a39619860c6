package dispatch

import (
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

// Each test also fails if it leaves a goroutine in its bubble.

func (c *Crew) countIdle() int {
	synctest.Wait()
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.idle)
}

// together runs n functions, none of which returns before all have been started.
func (c *Crew) together(n int) {
	started := make(chan struct{})
	for range n {
		c.Go(func() { <-started })
	}
	close(started)
}

func TestItKeepsOnlyTheGoroutinesThatItHasLatelyNeeded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c Crew
		c.together(100)
		assert.Equal(t, 100, c.countIdle())
		for range 5 {
			time.Sleep(shift / 2)
			c.together(3)
			synctest.Wait()
		}
		assert.Equal(t, 3, c.countIdle())
		time.Sleep(2 * shift)
		assert.Zero(t, c.countIdle())
	})
}

func TestCloseLeavesNoGoroutineAndLosesNoFunction(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c Crew
		ran, closed := make(chan int, 2), make(chan struct{})
		c.together(5)
		synctest.Wait()
		c.Go(runtime.Goexit)
		c.Go(func() { <-closed; ran <- 1 })
		c.Close()
		close(closed)
		c.Go(func() { ran <- 2 })
		assert.Equal(t, 3, <-ran+<-ran)
		assert.Zero(t, c.countIdle())
	})
}
