package eventloop

import "time"

// A recent is a moving mean of about the last eight times.
type recent struct{ mean time.Duration }

// add counts a time as no more than most, so that the mean soon falls after a long one.
func (r *recent) add(d, most time.Duration) { r.mean += (min(d, most) - r.mean) / 8 }
