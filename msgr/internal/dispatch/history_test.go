package dispatch

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestJobsAreBriefUnlessTheyWouldHoldOthersUp(t *testing.T) {
	const quick, disk = 2 * time.Microsecond, 2 * time.Millisecond
	for name, c := range map[string]struct {
		slow           time.Duration
		every          int
		company, brief bool
	}{
		"all are quick":                    {quick, 1, true, true},
		"all compute for long":             {50 * time.Microsecond, 1, false, false},
		"all wait for a disk":              {disk, 1, false, false},
		"a cache misses often":             {disk, 50, true, false},
		"it does so for a lone caller":     {disk, 50, false, true},
		"a thread is now and then stopped": {time.Second, 1000, true, true},
	} {
		var h history
		for i := range 4000 {
			took := quick
			if i%c.every == 0 {
				took = c.slow
			}
			if h.add(took, c.company); i > 1000 && !assert.Equal(t, c.brief, h.brief(), "%s, at job %d", name, i) {
				break
			}
		}
		for range 2 * stallJobs {
			h.add(quick, true)
		}
		assert.True(t, h.brief(), "%s, and then all are quick", name)
	}
}
