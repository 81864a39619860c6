package tcp

// WriteCopies is true, since the kernel has copied whatever Write has taken.
func (s *socket) WriteCopies() bool { return true }

// UnpostBulk never has to wait, since the kernel writes to a buffer only during ReadBulk.
func (s *socket) UnpostBulk() (filled int, ok bool) {
	s.lowerMark()
	filled, s.filled = s.filled, 0
	return filled, true
}
