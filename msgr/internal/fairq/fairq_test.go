package fairq_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/fairq"
)

func TestAListIsAQueueThatAnyNodeCanLeave(t *testing.T) {
	r := testenv.Rand(t)
	var list fairq.List[int]
	var want []*fairq.Node[int]
	for step := range 5000 {
		n := &fairq.Node[int]{Item: step}
		switch action := r.IntN(5); {
		case action == 0:
			list.Push(n)
			want = append(want, n)
		case action == 1:
			list.PushFront(n)
			want = slices.Insert(want, 0, n)
		case action == 2:
			joined := list.Take()
			list.Push(n)
			joined.Append(&list)
			list, want = joined, append(want, n)
		case len(want) == 0:
			require.Nil(t, list.Pop())
		case action == 3:
			require.Same(t, want[0], list.Pop())
			want = want[1:]
		default:
			i := r.IntN(len(want))
			list.Remove(want[i])
			want = slices.Delete(want, i, i+1)
		}
		require.True(t, slices.EqualFunc(want, slices.Collect(list.All), func(n *fairq.Node[int], item int) bool { return n.Item == item }))
	}
}

type flow struct {
	turn         fairq.Turn[*flow]
	priority     uint8
	size, served int
}

func serve(s *fairq.Schedule[*flow], turns int, flows ...*flow) {
	for _, f := range flows {
		f.turn.Flow = f
		s.Set(&f.turn, f.priority, f.size)
	}
	for range turns {
		f := s.First()
		f.served++
		s.Served(&f.turn)
		s.Set(&f.turn, f.priority, f.size)
	}
}

func TestSharesDoubleEverySixteenStepsAndNoneStarves(t *testing.T) {
	top, next, usual := &flow{priority: 255, size: 1000}, &flow{priority: 239, size: 1000}, &flow{priority: 127, size: 1000}
	serve(&fairq.Schedule[*flow]{}, 100_000, top, next, usual)
	assert.InEpsilon(t, 2, float64(top.served)/float64(next.served), 0.01)
	assert.InEpsilon(t, 256, float64(top.served)/float64(usual.served), 0.01)
}

func TestASmallTurnThatWasIdleGoesBeforeBulk(t *testing.T) {
	for _, flows := range []int{1, 8, 40} {
		var s fairq.Schedule[*flow]
		for range flows {
			serve(&s, 0, &flow{priority: 127, size: 64 << 10})
		}
		for range 99 {
			small := &flow{priority: 127, size: 100}
			serve(&s, 1, small)
			require.Equal(t, 1, small.served, "beside %d", flows)
			s.Remove(&small.turn)
			serve(&s, 1)
		}
	}
}

func TestTurnsThatAreResumedLateDoNotPutASmallOneBehindBulk(t *testing.T) {
	var s fairq.Schedule[*flow]
	var late []*flow
	for range 20 {
		f := &flow{priority: 127, size: 16 << 10}
		serve(&s, 0, f)
		s.Remove(&f.turn)
		late = append(late, f)
	}
	serve(&s, 8, &flow{priority: 127, size: 16 << 10}, &flow{priority: 127, size: 16 << 10})
	for _, f := range late {
		s.Resume(&f.turn)
		s.Served(&f.turn)
		s.Remove(&f.turn)
	}
	small := &flow{priority: 127, size: 100}
	serve(&s, 1, small)
	assert.Equal(t, 1, small.served)
}

func TestASmallTurnPassesWhatIsLeftOfFlowsThatEndTogether(t *testing.T) {
	var s fairq.Schedule[*flow]
	for range 40 {
		serve(&s, 0, &flow{priority: 127, size: 16 << 10})
	}
	for range 30 {
		f := s.First()
		s.Served(&f.turn)
		s.Remove(&f.turn)
	}
	small := &flow{priority: 127, size: 100}
	serve(&s, 1, small)
	assert.Equal(t, 1, small.served)
}

func TestFlowsThatComeAndGoStarveNone(t *testing.T) {
	var s fairq.Schedule[*flow]
	bulk := &flow{priority: 127, size: 10_000}
	serve(&s, 0, bulk)
	for range 1000 {
		small := &flow{priority: 127, size: 100}
		for serve(&s, 1, small); small.served == 0; {
			serve(&s, 1)
		}
		s.Remove(&small.turn)
	}
	assert.InDelta(t, 17, bulk.served, 1)
}
