package eventloop

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// One Signal serves in several bubbles, as a pooled one would.
func TestPortableLoopRunsOnVirtualTime(t *testing.T) {
	var s Signal
	for range 3 {
		synctest.Test(t, func(t *testing.T) {
			l, err := New(Config{Portable: true})
			require.NoError(t, err)
			defer l.Close()

			start, timer := time.Now(), l.NewTimer(s.Fire)
			set := l.NewTask(func() {
				assert.False(t, l.Borrowed())
				timer.Reset(time.Hour)
			})
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			require.ErrorIs(t, l.Await(ctx, &s, set), context.DeadlineExceeded)
			require.NoError(t, l.Await(t.Context(), &s, nil))
			require.Equal(t, time.Hour, time.Since(start))

			synctest.Wait()
			require.Equal(t, uint64(1), l.Stats().Timers)
			require.Less(t, l.Stats().Sleeps, uint64(5), "it does not poll")
		})
	}
}

func TestPortableLoopRefusesToWatch(t *testing.T) {
	l, err := New(Config{Portable: true})
	require.NoError(t, err)
	defer l.Close()
	require.NoError(t, l.Do(func() {
		_, err := l.Watch(0, Readable, nil)
		assert.ErrorIs(t, err, errors.ErrUnsupported)
	}))
}
