package eventloop

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestSysmonIsRousedOnlyForWorkThatKeepsBlocking(t *testing.T) {
	rousings := func(took, every time.Duration) (n int) {
		var tally lossTally
		for start, at := time.Now(), every; at < 3*time.Second; at += every {
			if tally.add(start.Add(at), took) {
				n++
			}
		}
		return n
	}
	assert.Equal(t, 3, rousings(150*time.Microsecond, 150*time.Microsecond), "handlers take turns at a disk")
	assert.Equal(t, 3, rousings(time.Millisecond, 5*time.Millisecond), "some miss a cache")
	assert.Zero(t, rousings(200*time.Microsecond, 10*time.Millisecond), "the collector holds one up")
	assert.Zero(t, rousings(20*time.Millisecond, 50*time.Millisecond), "the kernel does")
}
