package dispatch_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/dispatch"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/fairq"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

type (
	connName  int
	slotPlace = dispatch.Place[connName]
)

// A slotJob's number says when it was added.
type slotJob struct {
	place  slotPlace
	number int
}

// A slotModel starts each job as soon as Slots allows, and checks that it is next in its line.
type slotModel struct {
	t       *testing.T
	slots   dispatch.Slots[connName, slotJob]
	added   int
	waiting map[slotPlace][]slotJob
	running [wire.Depths]int
	started map[slotPlace]int
}

func newSlotModel(t *testing.T, limit int) *slotModel {
	return &slotModel{t: t, slots: dispatch.NewSlots[connName, slotJob](limit), waiting: map[slotPlace][]slotJob{}, started: map[slotPlace]int{}}
}

func (m *slotModel) add(at slotPlace) {
	m.added++
	job := slotJob{at, m.added}
	m.waiting[at] = append(m.waiting[at], job)
	m.slots.Add(&fairq.Node[slotJob]{Item: job}, at)
	m.start()
}

func (m *slotModel) finish(at wire.Depth) {
	m.running[at]--
	m.slots.Done(at)
	m.start()
}

func (m *slotModel) start() {
	for m.slots.Peek() != nil {
		job := m.slots.Next().Item
		require.Equal(m.t, m.waiting[job.place][0].number, job.number, "a job is out of order")
		m.waiting[job.place] = m.waiting[job.place][1:]
		m.running[job.place.Depth]++
		m.started[job.place]++
	}
}

func (m *slotModel) remove(conn connName, unwanted func(slotJob) bool) {
	var want, got []int
	for place, jobs := range m.waiting {
		m.waiting[place] = slices.DeleteFunc(jobs, func(job slotJob) bool {
			gone := place.Conn == conn && unwanted(job)
			if gone {
				want = append(want, job.number)
			}
			return gone
		})
	}
	removed := m.slots.Remove(conn, unwanted)
	for n := removed.Pop(); n != nil; n = removed.Pop() {
		got = append(got, n.Item.number)
	}
	require.ElementsMatch(m.t, want, got)
}

func TestSlotsKeepTheLimitAndTheOrderAndLeaveNoneIdle(t *testing.T) {
	r := testenv.Rand(t)
	for range 10 {
		limit := 1 + r.IntN(5)
		m := newSlotModel(t, limit)
		for range 500 {
			at := slotPlace{Conn: connName(r.IntN(3)), Priority: uint8(64 * r.IntN(3)), Depth: wire.Depth(r.IntN(int(wire.Depths)))}
			switch step := r.IntN(40); {
			case step == 0:
				divisor := 1 + r.IntN(3)
				m.remove(at.Conn, func(job slotJob) bool { return job.number%divisor == 0 })
			case step < 18 && m.running[at.Depth] > 0:
				m.finish(at.Depth)
			default:
				m.add(at)
			}

			require.LessOrEqual(t, m.running[at.Depth], limit)
			require.Equal(t, m.running[at.Depth] == limit, m.slots.Full(at.Depth))
			for place, jobs := range m.waiting {
				if len(jobs) > 0 && m.running[place.Depth] < limit {
					require.Failf(t, "a job waits beside a free slot", "%+v", place)
				}
			}
		}
	}
}

func TestSlotsAreSharedByPriorityHoweverMuchEachConnQueues(t *testing.T) {
	const rounds, doubling = 20, 16
	r := testenv.Rand(t)
	for range 10 {
		m, base := newSlotModel(t, 1+r.IntN(5)), r.IntN(200)
		for !m.slots.Full(0) {
			m.add(slotPlace{Conn: -1})
		}
		shares, total := map[slotPlace]int{}, 0
		for conn := range connName(2 + r.IntN(5)) {
			doublings := r.IntN(4)
			at := slotPlace{Conn: conn, Priority: uint8(base + doubling*doublings)}
			shares[at] = rounds << doublings
			total += shares[at]
			for range 2*shares[at] + r.IntN(500) {
				m.add(at)
			}
		}
		for range total {
			m.finish(0)
		}
		for at, share := range shares {
			require.InDelta(t, share, m.started[at], 1, "%+v among %v", at, shares)
		}
	}
}
