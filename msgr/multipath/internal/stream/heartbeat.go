package stream

import "time"

// After idleTicks with no traffic, heartbeats come that many times slower.
// After dormantTicks they come dormantFactor times slower than at first.
// Traffic restores them at once, so failover takes no longer for it.
const (
	idleTicks     = 10
	dormantTicks  = 40
	dormantFactor = 50
)

// A heartbeat sets the pace at which the paths are probed and judged.
type heartbeat struct {
	stream  *Stream
	idle    int    // ticks since there was traffic
	traffic uint64 // the sum of both offsets at the last tick
}

// Tick sends heartbeats and judges the paths. It takes the time since the last tick,
// less our own pauses, and returns the time until the next.
func (s *Stream) Tick(passed time.Duration) time.Duration {
	// An idle socket's long wait must not close a path that has missed one heartbeat.
	passed = min(passed, s.config.Heartbeat)
	unreadable := s.scarcity.review()
	busy := s.heartbeat.sawTraffic()
	for _, p := range s.paths.up {
		h := &p.health
		// On an idle path, the dialler's heartbeats do for both ends.
		spared := s.heartbeat.idle >= idleTicks && !s.announces && h.heard
		if h.judge(passed, unreadable); p.link == nil {
			continue
		}
		if h.asked = !spared; h.asked {
			h.beat()
		}
		busy = busy || h.silent > 0 || h.stalled || p.in.inPayload()
	}
	s.chooser.elect(false)
	s.driver.Wake()
	return s.heartbeat.interval(busy)
}

// sawTraffic reports whether bytes have moved since the last tick, or are waiting to.
func (h *heartbeat) sawTraffic() bool {
	s, before := h.stream, h.traffic
	h.traffic = s.sender.sent + s.receiver.next
	return h.traffic != before || s.sender.segments.len > 0 || s.store.starved || s.sender.ended && !s.sender.endSeen
}

// interval counts a tick, and returns the time until the next.
func (h *heartbeat) interval(busy bool) time.Duration {
	if h.idle = min(h.idle+1, dormantTicks); busy {
		h.idle = 0
	}
	switch s := h.stream; {
	case h.idle < idleTicks:
		return s.config.Heartbeat
	case h.idle < dormantTicks:
		s.sender.segments.trim()
		return idleTicks * s.config.Heartbeat
	default:
		return dormantFactor * s.config.Heartbeat
	}
}

// rouse returns heartbeats to their full rate.
func (h *heartbeat) rouse() {
	if h.idle >= idleTicks {
		h.idle = 0
		h.stream.driver.Rouse()
	}
}
