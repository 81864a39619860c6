package calls_test

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/calls"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
)

// A flowModel is one direction of a stream, used as msgr.Stream uses it. Its four parts take
// steps in any order: the sender, the way there, the reader, and the way back.
type flowModel struct {
	t    *testing.T
	rand *rand.Rand
	out  calls.Outflow
	in   calls.Inflow

	// These have the sizes of messages.
	unsent, unread []int
	there          []flowItem
	back           []room.Load

	// buffer is the size of the reader's, if it sets the pace.
	buffer int
	// idle says that the reader waits.
	idle bool
	// largest is the largest message or buffer so far.
	largest int
}

// A flowItem is a message, or else the news that one of the size waits.
type flowItem struct {
	size int
	want bool
}

func (m *flowModel) send() (moved bool) {
	if len(m.unsent) == 0 {
		return false
	}
	size := m.unsent[0]
	m.largest = max(m.largest, size)
	if _, ok := m.out.Take(size, size); ok {
		m.unsent, m.there = m.unsent[1:], append(m.there, flowItem{size: size})
		return true
	}
	ask := m.out.Ask()
	if ask {
		m.there = append(m.there, flowItem{size, true})
	}
	return ask
}

func (m *flowModel) arrive() (moved bool) {
	if len(m.there) == 0 {
		return false
	}
	item := m.there[0]
	m.there = m.there[1:]
	if item.want {
		m.in.Want(item.size)
		m.review()
		return true
	}
	require.True(m.t, m.in.Arrive(item.size), "a message is beyond the window")
	m.unread, m.idle = append(m.unread, item.size), false
	return true
}

func (m *flowModel) read() (moved bool) {
	if m.idle {
		return false
	}
	m.buffer = 0
	if m.rand.IntN(4) == 0 {
		m.buffer = 1 + m.rand.IntN(200_000)
		m.largest = max(m.largest, m.buffer)
	}
	m.idle = len(m.unread) == 0
	if !m.idle {
		m.in.Read(m.unread[0])
		m.unread = m.unread[1:]
	}
	m.review()
	return true
}

func (m *flowModel) review() {
	var limit room.Load
	var due bool
	if m.buffer == 0 {
		limit, due = m.in.Review(m.idle)
	} else if m.idle {
		limit, due = m.in.ReviewFor(m.buffer)
	}
	if due {
		m.back = append(m.back, limit)
	}
}

func (m *flowModel) raise() (moved bool) {
	if len(m.back) == 0 {
		return false
	}
	m.out.Raise(m.back[0])
	m.back = m.back[1:]
	return true
}

// run takes bursts of steps until no part can move. So each part stalls for long at times.
func (m *flowModel) run(bound func() room.Load) {
	parts := []func() bool{m.send, m.arrive, m.read, m.raise}
	for moved := true; moved; {
		moved = false
		for _, i := range m.rand.Perm(len(parts)) {
			for burst := 1 << m.rand.IntN(14); burst > 0 && parts[i](); burst-- {
				moved = true
			}
			held := room.Load{Messages: len(m.unread)}
			for _, size := range m.unread {
				held.Bytes += size
			}
			if !held.Within(bound()) {
				require.Failf(m.t, "too much is unread", "%+v, and the bound is %+v", held, bound())
			}
		}
	}
}

func TestAWindowNeverDeadlocksAndKeepsItsBound(t *testing.T) {
	r := testenv.Rand(t)
	for range 60 {
		limit := []room.Load{{}, {Bytes: 1 << 20, Messages: 1000}, {Bytes: 1 << 30, Messages: 1 << 20}}[r.IntN(3)]
		budget := room.NewBudget(limit)
		m := &flowModel{t: t, rand: r, in: calls.NewInflow(budget, calls.StandingWindow)}
		m.out.Raise(calls.StandingWindow)
		most := 1 << r.IntN(26)
		for range 1 << r.IntN(14) {
			m.unsent = append(m.unsent, r.IntN(most)>>r.IntN(8))
		}

		m.run(func() room.Load {
			window := calls.StandingWindow.Plus(budget.Used())
			if !window.Within(calls.MaxWindow) {
				require.Failf(t, "the window is too large", "%+v", window)
			}
			return window.Max(room.One(m.largest))
		})
		require.Zero(t, len(m.unsent)+len(m.unread), "the sender and the reader wait for each other")
		m.in.Close()
		require.Zero(t, budget.Used())
	}
}
