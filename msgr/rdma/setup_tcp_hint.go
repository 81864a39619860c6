package rdma

import "weak"

// maxHints bounds the addresses that one loop has hints for.
const maxHints = 4096

// hints steer a reconnect to the loop that had the socket before it. The session
// is still on that loop, and a socket that must move to it is slower for life.
type hints map[string]hint

type hint struct {
	socket weak.Pointer[socket]
	loop   int // as in message.Loop
}

func (h *hints) note(addr string, s *socket, loop int) {
	if *h == nil || len(*h) >= maxHints {
		*h = hints{}
	}
	(*h)[addr] = hint{weak.Make(s), loop}
}

// loopFor returns the loop to ask addr for, or zero. A socket that adds to the
// last one, rather than replaces it, is left for the listener to place.
func (h hints) loopFor(addr string) int {
	last := h[addr]
	if s := last.socket.Value(); s != nil && s.isOpen() {
		return 0
	}
	return last.loop
}
