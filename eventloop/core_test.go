package eventloop

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestOffersCostLittleOnACrowdedHostAndResumeOnACalmOne(t *testing.T) {
	const slice = 4 * time.Millisecond
	var c coreSharer
	var now time.Duration
	// spin returns the time that is lost if one offer in every so many goes to a thread that computes.
	spin := func(d time.Duration, every int) (offers int, lost time.Duration) {
		for end := now + d; now < end; now += shareInterval {
			if c.offers(now) {
				if offers++; offers%every == 0 {
					now, lost = now+slice, lost+slice
				}
			}
			c.look(now)
		}
		return offers, lost
	}
	for _, every := range []int{1, 100, 5000} {
		_, lost := spin(10*time.Second, every)
		assert.Less(t, lost, 100*time.Millisecond, "one offer in %d", every)
	}
	offers, _ := spin(10*time.Second, 100_000)
	assert.Greater(t, offers, int(8*time.Second/shareInterval), "a hiccup now and then")
}
