package msgr_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// A stuckDisk takes each message, and does nothing until it is closed.
type stuckDisk chan struct{}

func (d stuckDisk) write(context.Context, *msgr.Message) error {
	<-d
	return nil
}

func (d stuckDisk) writeLater(_ context.Context, m *msgr.Message) error {
	m.Retain()
	go func() {
		<-d
		m.Release()
	}()
	return nil
}

func passThrough(next msgr.Dispatcher) msgr.Dispatcher {
	return handler(func(ctx context.Context, m *msgr.Message) error { return next.Dispatch(ctx, m) })
}

func TestAHungDiskWarnsOnceNamingItsHandlerAndThePeer(t *testing.T) {
	const healthy, write = 1, 2
	callsEach := 1000
	if testenv.Race() {
		callsEach = 50
	}
	for name, kind := range map[string]struct {
		handler func(stuckDisk) msgr.Dispatcher
		// within is how soon it is noticed if the calls have no deadline.
		within time.Duration
	}{
		"plain":           {func(d stuckDisk) msgr.Dispatcher { return handler(d.write) }, 8 * time.Second},
		"few at a time":   {func(d stuckDisk) msgr.Dispatcher { return msgr.Concurrent(8, handler(d.write)) }, 8 * time.Second},
		"all at once":     {func(d stuckDisk) msgr.Dispatcher { return msgr.Concurrent(4096, handler(d.write)) }, 33 * time.Second},
		"fast, retaining": {func(d stuckDisk) msgr.Dispatcher { return msgr.Fast(handler(d.writeLater)) }, 33 * time.Second},
	} {
		for deadline, within := range map[time.Duration]time.Duration{0: kind.within, time.Second: 9 * time.Second} {
			t.Run(name+", with a deadline of "+deadline.String(), func(t *testing.T) {
				inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
					var log logBuffer
					var mux msgr.Mux
					disk := make(stuckDisk)
					mux.Handle(healthy, acknowledge)
					mux.Handle(write, kind.handler(disk))
					server := startOn(t, stack, "127.0.0.1:0", msgr.Config{
						Dispatcher: msgr.Wrap(&mux, passThrough), TypeNames: map[msgr.MessageType]string{write: "write"}, Logger: warnings(&log), Loops: 2,
					})

					var callers sync.WaitGroup
					for id := range 2 {
						c := startOn(t, stack, "", msgr.Config{Name: msgr.OSD(int64(id))}).connect(server.addr)
						for i := range callsEach {
							callers.Go(func() {
								ctx := t.Context()
								if deadline > 0 {
									var cancel context.CancelFunc
									ctx, cancel = context.WithTimeout(ctx, deadline)
									defer cancel()
								}
								_ = callCode(ctx, c, msgr.MessageType(write-i%2))
							})
							if i == 0 {
								synctest.Wait() // So a plain handler has the healthy type waiting behind it.
							}
						}
					}
					time.Sleep(4 * time.Second)
					assert.Empty(t, log.matching(""))
					time.Sleep(within - 4*time.Second)
					assert.Len(t, log.matching(""), 1)
					time.Sleep(70 * time.Second)
					if lines := log.matching(""); assert.Len(t, lines, 1) {
						assert.Regexp(t, `"name":"osd.[01]".*"type":"write","handler":"[^"]*/msgr_test.stuckDisk.write(Later)?",.*"a handler is stuck: `, lines[0])
					}
					stats := server.Stats()
					assert.Positive(t, stats.Serving)
					assert.InDelta(t, within+70*time.Second, stats.OldestServing, float64(time.Second))

					close(disk)
					callers.Wait()
					synctest.Wait()
					assert.Zero(t, server.Stats().CallStats)
				})
			})
		}
	}
}

func TestEachHungDiskHasItsOwnWarning(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		var log logBuffer
		var mux msgr.Mux
		disk := make(stuckDisk)
		defer close(disk)
		for messageType := range msgr.MessageType(2) {
			mux.Handle(messageType, msgr.Concurrent(1, handler(disk.write)))
		}
		_, c := pairOn(t, stack, msgr.Config{Dispatcher: &mux, Logger: warnings(&log)})
		for messageType := range msgr.MessageType(2) {
			require.NoError(t, c.Send(t.Context(), &msgr.Message{Type: messageType}))
			time.Sleep(time.Minute)
			assert.Len(t, log.matching("it has run for 30s"), int(messageType)+1)
		}
	})
}

func TestWhatIsOnlyLongOrBusyIsNotStuck(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		const poll, watch, work = 1, 2, 3
		var log logBuffer
		var mux msgr.Mux
		wait := handler(func(ctx context.Context, _ *msgr.Message) error {
			<-ctx.Done()
			return ctx.Err()
		})
		mux.Handle(poll, msgr.Concurrent(1, wait))
		mux.Handle(watch, msgr.Concurrent(1, wait))
		mux.HandleFunc(work, func(context.Context, *msgr.Message) error {
			time.Sleep(3 * time.Second)
			return nil
		})
		_, c := pairOn(t, stack, msgr.Config{Dispatcher: &mux, Logger: warnings(&log)})
		for range 30 {
			require.NoError(t, c.Send(t.Context(), &msgr.Message{Type: work}))
		}
		stream, err := c.OpenStream(t.Context(), &msgr.Message{Type: watch})
		require.NoError(t, err)
		defer stream.Close()
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
		defer cancel()
		assert.Equal(t, msgr.CodeDeadlineExceeded, callCode(ctx, c, poll))
		time.Sleep(time.Minute)
		assert.Empty(t, log.matching(""))
	})
}
