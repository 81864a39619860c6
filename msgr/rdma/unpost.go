package rdma

// WriteCopies is false: a send gathers from the writer's memory, and the peer READs a run there.
func (*socket) WriteCopies() bool { return false }

// UnpostBulk waits for the READs in progress, since a device cannot be told to stop
// one. They need the peer's device, and not its process. The rest of their run stays
// at the head of the inbox, for whichever read comes next.
func (s *socket) UnpostBulk() (filled int, ok bool) {
	s.queue.lock()
	defer s.queue.unlock()
	f := &s.fetcher
	if f.next.ready() && !f.next.own {
		f.discard(f.next.target)
		f.next.target = target{}
	}
	f.unposting = f.borrowed > 0
	if f.unposting {
		return f.filled(), false
	}
	filled, f.claimed = f.claimed, 0
	s.inbox.prefetch()
	s.inbox.notifyIfMore()
	return filled, true
}
