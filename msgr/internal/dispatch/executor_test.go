package dispatch_test

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/dispatch"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// A task runs until it is told to finish.
type task struct {
	job    dispatch.Job
	source *dispatch.Source
	began  atomic.Bool
	finish chan struct{}
}

func (k *task) Source() *dispatch.Source { return k.source }

func (k *task) Run() {
	k.began.Store(true)
	<-k.finish
}

// A bench is an executor on virtual time.
type bench struct {
	*dispatch.Executor
	loop  *eventloop.Loop
	crew  dispatch.Crew
	tasks []*task
}

func onBench(t *testing.T, limit int, test func(t *testing.T, b *bench)) {
	synctest.Test(t, func(t *testing.T) {
		loop, err := eventloop.New(eventloop.Config{Portable: true})
		require.NoError(t, err)
		defer loop.Close()
		b := &bench{Executor: dispatch.NewConcurrent(limit), loop: loop}
		test(t, b)
		for _, k := range b.tasks {
			b.end(k)
		}
		b.crew.Close()
	})
}

func (b *bench) newSource() *dispatch.Source { return &dispatch.Source{Loop: b.loop, Crew: &b.crew} }

// add returns nil if the task is refused.
func (b *bench) add(source *dispatch.Source, depth wire.Depth, timeout time.Duration) *task {
	k := &task{source: source, finish: make(chan struct{}, 2)}
	k.job = dispatch.Job{Task: k, Depth: depth, Deadline: timeout, Refusable: true}
	k.job.Node.Item = &k.job
	var jobs dispatch.Jobs
	jobs.Push(&k.job.Node)
	b.loop.Post(func() { b.Add(source, &jobs, 0) })
	if synctest.Wait(); !jobs.Empty() {
		return nil
	}
	b.tasks = append(b.tasks, k)
	return k
}

func (b *bench) end(k *task) {
	k.finish <- struct{}{}
	synctest.Wait()
}

func TestAJobThatIsRemovedNeverRunsAndTakesNoTurn(t *testing.T) {
	onBench(t, 1, func(t *testing.T, b *bench) {
		conn := b.newSource()
		first, second, third := b.add(conn, 0, 0), b.add(conn, 0, 0), b.add(conn, 0, 0)
		assert.False(t, b.Remove(&first.job))
		assert.True(t, b.Remove(&second.job))
		b.end(first)
		assert.False(t, second.began.Load())
		assert.True(t, third.began.Load())
	})
}

func TestALineThatHasStoppedRefusesOnlyWhatCannotWaitThatLong(t *testing.T) {
	onBench(t, 1, func(t *testing.T, b *bench) {
		conn := b.newSource()
		b.add(conn, 0, time.Second)
		require.NotNil(t, b.add(conn, 0, time.Second))
		time.Sleep(2 * time.Second)
		assert.Nil(t, b.add(conn, 0, time.Second))
		assert.NotNil(t, b.add(conn, 0, time.Minute))
		assert.NotNil(t, b.add(conn, 0, 0))
		assert.True(t, b.add(conn, 1, time.Nanosecond).began.Load(), "a call that finds a free slot always runs")
	})
}

func TestAJobThatWaitsForItsPeerHoldsBackThatPeerAlone(t *testing.T) {
	onBench(t, 1, func(t *testing.T, b *bench) {
		slow, healthy := b.newSource(), b.newSource()
		waiting, next, other := b.add(slow, 0, 0), b.add(slow, 0, 0), b.add(healthy, 0, 0)
		wait := b.BeginWait(&waiting.job, func() { t.Error("it was failed") })
		time.Sleep(2 * dispatch.Grace)
		require.True(t, other.began.Load())
		b.end(other)
		require.False(t, next.began.Load())
		wait.End()
		synctest.Wait()
		assert.True(t, next.began.Load())
	})
}

func TestPastTheBoundOnWaitingJobsTheSlowestPeersRepliesFail(t *testing.T) {
	onBench(t, 1, func(t *testing.T, b *bench) {
		failed := make(chan int, 2*dispatch.AsideFactor)
		for i := range dispatch.AsideFactor + 1 {
			require.Empty(t, failed)
			k := b.add(b.newSource(), 0, 0)
			require.True(t, k.began.Load())
			defer b.BeginWait(&k.job, func() { failed <- i }).End()
			time.Sleep(dispatch.Grace + time.Millisecond)
		}
		assert.Equal(t, 0, <-failed)
		assert.Empty(t, failed)
	})
}

func TestAJobThatFoundNoRoomAsideGivesUpItsSlotAsSoonAsThereIsSome(t *testing.T) {
	onBench(t, 1, func(t *testing.T, b *bench) {
		conn := b.newSource()
		for range dispatch.AsideFactor + 1 {
			defer b.BeginWait(&b.add(conn, 0, 0).job, nil).End()
			time.Sleep(2 * dispatch.Grace)
		}
		next := b.add(conn, 0, 0)
		time.Sleep(time.Minute)
		require.False(t, next.began.Load())
		b.end(b.tasks[0])
		assert.True(t, next.began.Load())
	})
}

// A reply is failed under its conn's lock, and other waits end under that.
func TestAWaitCanEndWhileAReplyIsBeingFailed(t *testing.T) {
	onBench(t, 1, func(_ *testing.T, b *bench) {
		failing, ended := make(chan struct{}), make(chan struct{})
		var last *dispatch.Wait
		for range dispatch.AsideFactor + 1 {
			last = b.BeginWait(&b.add(b.newSource(), 0, 0).job, func() { close(failing); <-ended })
			time.Sleep(2 * dispatch.Grace)
		}
		<-failing
		last.End()
		close(ended)
	})
}
