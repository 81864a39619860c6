package proto

// A gatherer cuts a stream that arrives in arbitrary pieces into the runs that
// the decoder asks for. A run that lies within one piece is not copied.
type gatherer struct {
	in      []byte // what is left of the current piece
	partial []byte // the start of a run that spans pieces
}

// keptCapacity is the largest buffer that an idle link holds on to.
const keptCapacity = 512

// take returns the next n bytes, good until the next call, or keeps what there
// is and reports false. Memory grows with the bytes received, not with n.
func (g *gatherer) take(n int) ([]byte, bool) {
	if len(g.partial) == 0 && len(g.in) >= n {
		run := g.in[:n:n]
		g.in = g.in[n:]
		return run, true
	}
	return g.gather(n)
}

func (g *gatherer) gather(n int) ([]byte, bool) {
	more := min(n-len(g.partial), len(g.in))
	g.partial = append(g.partial, g.in[:more]...)
	g.in = g.in[more:]
	if len(g.partial) < n {
		return nil, false
	}
	run := g.partial[:n:n]
	g.partial = g.partial[:0]
	return run, true
}

// shrink drops a large buffer that is not in use.
func (g *gatherer) shrink() {
	if len(g.partial) == 0 && cap(g.partial) > keptCapacity {
		g.partial = nil
	}
}
