package eventloop

import (
	"fmt"
	"sync/atomic"
)

// A Group is a fixed set of loops that share out work. It is safe for
// concurrent use.
type Group struct {
	loops []*Loop
	turn  atomic.Uint64
}

// NewGroup starts n loops.
func NewGroup(n int, config Config) (*Group, error) {
	if n < 1 {
		return nil, fmt.Errorf("eventloop: a group needs at least one loop, not %d", n)
	}
	g := &Group{}
	for i := range n {
		own := config
		if len(config.CPUs) > 0 {
			own.CPUs = config.CPUs[i%len(config.CPUs):]
		}
		l, err := New(own)
		if err != nil {
			g.Close()
			return nil, err
		}
		g.loops = append(g.loops, l)
	}
	return g, nil
}

// Loops returns the group's loops. The caller must not change the slice.
func (g *Group) Loops() []*Loop { return g.loops }

// Pick returns the least loaded loop. Loops with equal loads take turns.
func (g *Group) Pick() *Loop {
	start := int(g.turn.Add(1) % uint64(len(g.loops)))
	best := g.loops[start]
	for i := range g.loops {
		if l := g.loops[(start+i)%len(g.loops)]; l.load.Load() < best.load.Load() {
			best = l
		}
	}
	return best
}

// Close closes every loop.
func (g *Group) Close() {
	for _, l := range g.loops {
		l.Close()
	}
}

// AddLoad changes the load that [Group.Pick] goes by: add one for each
// connection that the loop takes on, and take it off again when that ends. Any
// goroutine may call it.
func (l *Loop) AddLoad(delta int) { l.load.Add(int64(delta)) }
