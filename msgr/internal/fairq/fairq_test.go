package fairq_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/fairq"
)

type item struct {
	priority uint8
	number   int
}

func TestEachPriorityKeepsItsOrder(t *testing.T) {
	r := testenv.Rand(t)
	var q fairq.Fair[item]
	var pushed, popped [256]int
	for step := 0; step < 20_000 || !q.Empty(); step++ {
		if priority := uint8(r.IntN(6) * 51); step < 20_000 && r.IntN(2) == 0 {
			q.Push(&fairq.Node[item]{Item: item{priority, pushed[priority]}}, priority, r.IntN(1<<r.IntN(31)), 1)
			pushed[priority]++
		} else if n := q.Next(); n != nil {
			require.Equal(t, popped[n.Item.priority], n.Item.number)
			popped[n.Item.priority]++
		}
	}
	assert.Equal(t, pushed, popped)
	assert.Nil(t, q.Next())
}

func TestSharesDoubleEverySixteenStepsAndNoneStarves(t *testing.T) {
	var q fairq.Fair[item]
	for _, priority := range []uint8{255, 239, 127} {
		for range 2 {
			q.Push(&fairq.Node[item]{Item: item{priority: priority}}, priority, 1000, 1)
		}
	}
	var served [256]int
	for range 100_000 {
		n := q.Next()
		served[n.Item.priority]++
		q.Push(n, n.Item.priority, 1000, 1)
	}
	assert.InEpsilon(t, 2, float64(served[255])/float64(served[239]), 0.01)
	assert.InEpsilon(t, 256, float64(served[255])/float64(served[127]), 0.01)
}

func TestWhatIsPushedToTheFrontComesFirst(t *testing.T) {
	var q fairq.FIFO[int]
	q.PushFront(&fairq.Node[int]{Item: 2})
	q.Push(&fairq.Node[int]{Item: 3})
	q.PushFront(&fairq.Node[int]{Item: 1})
	require.Equal(t, []int{1, 2, 3}, []int{q.Pop().Item, q.Pop().Item, q.Pop().Item})
	require.True(t, q.Empty())
}

func TestANodeWithManyTurnsIsServedAsSoManyNodesWouldBe(t *testing.T) {
	r := testenv.Rand(t)
	var together, apart fairq.Fair[int]
	for step := 0; step < 20_000 || !apart.Empty(); step++ {
		if step < 20_000 && r.IntN(5) == 0 {
			priority, size, turns := uint8(r.IntN(6)*51), r.IntN(1000), 1+r.IntN(8)
			together.Push(&fairq.Node[int]{Item: step}, priority, size, turns)
			for range turns {
				apart.Push(&fairq.Node[int]{Item: step}, priority, size, 1)
			}
		} else if n := apart.Next(); n != nil {
			require.Equal(t, n.Item, together.Next().Item)
		}
	}
	assert.True(t, together.Empty())
}

func TestFIFOsJoin(t *testing.T) {
	var a, b, empty fairq.FIFO[int]
	for i, q := range []*fairq.FIFO[int]{&a, &b, &b} {
		q.Push(&fairq.Node[int]{Item: i})
	}
	a.Append(&b)
	a.Append(&empty)
	a.Push(&fairq.Node[int]{Item: 3})
	empty.Append(&a)
	for i := range 4 {
		assert.Equal(t, i, empty.Pop().Item)
	}
	assert.True(t, a.Empty() && b.Empty() && empty.Empty())
}
