package msgr_test

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// callCode makes a call of a type, and returns how it ended.
func callCode(ctx context.Context, c *msgr.Conn, messageType msgr.MessageType) msgr.Code {
	reply, err := c.Call(ctx, &msgr.Message{Type: messageType})
	if err == nil {
		reply.Release()
	}
	return msgr.CodeOf(err)
}

// An outcome is how many were timed, and the errors.
type outcome struct {
	timed  uint64
	errors map[msgr.Code]uint64
}

func outcomes(stats msgr.Stats) (served, called map[string]outcome) {
	served, called = map[string]outcome{}, map[string]outcome{}
	for _, s := range stats.Served {
		served[s.Label()] = outcome{s.Handler.Count(), s.Errors}
	}
	for _, s := range stats.Called {
		called[s.Label()] = outcome{s.Latency.Count(), s.Errors}
	}
	return served, called
}

func TestBothEndsCountEachTypesOutcomes(t *testing.T) {
	type codes = map[msgr.Code]uint64
	work := handler(func(ctx context.Context, m *msgr.Message) error {
		switch m.Type {
		case 2:
			m.Type = 99 // As one does that passes it on.
			return msgr.CodeNotFound
		case 3:
			m.Retain()
			go func() {
				m.Fail(msgr.CodeAborted)
				m.Release()
			}()
			return nil
		case 4:
			m.Retain() // A fast handler's message so gets a record of its own.
			defer m.Release()
			return errors.New("no code")
		case 5:
			return msgr.ErrUnhandled
		}
		return acknowledge(ctx, m)
	})
	for name, dispatcher := range map[string]msgr.Dispatcher{"plain": work, "fast": msgr.Fast(work), "concurrent": msgr.Concurrent(4, work)} {
		t.Run(name, func(t *testing.T) {
			eachStack(t, func(t *testing.T, stack msgr.Stack) {
				server := startOn(t, stack, "127.0.0.1:0", msgr.Config{Dispatcher: dispatcher, MeasureTypes: true, Loops: 2})
				client := startOn(t, stack, "", msgr.Config{MeasureTypes: true, Loops: 2})
				for range 2 {
					c, err := client.ConnectNew(server.addr)
					require.NoError(t, err)
					for _, messageType := range []msgr.MessageType{1, 1, 2, 3, 4, 5} {
						_ = callCode(patient(t), c, messageType)
					}
					require.NoError(t, c.Send(patient(t), &msgr.Message{Type: 2}))
				}
				require.EventuallyWithT(t, func(t *assert.CollectT) {
					served, _ := outcomes(server.Stats())
					assert.Equal(t, map[string]outcome{
						"1": {4, codes{}}, "2": {4, codes{msgr.CodeNotFound: 4}}, "3": {2, codes{msgr.CodeAborted: 2}},
						"4": {2, codes{msgr.CodeUnknown: 2}}, "other": {2, codes{msgr.CodeUnimplemented: 2}},
					}, served)
				}, testenv.Patience, time.Millisecond)
				_, called := outcomes(client.Stats())
				assert.Equal(t, map[string]outcome{
					"1": {4, codes{}}, "2": {2, codes{msgr.CodeNotFound: 2}}, "3": {2, codes{msgr.CodeAborted: 2}},
					"4": {2, codes{msgr.CodeUnknown: 2}}, "5": {2, codes{msgr.CodeUnimplemented: 2}},
				}, called)
			})
		})
	}
}

func TestTimeInTheQueueIsApartFromTimeInTheHandler(t *testing.T) {
	slow := handler(func(ctx context.Context, m *msgr.Message) error {
		time.Sleep(time.Second)
		return acknowledge(ctx, m)
	})
	for name, dispatcher := range map[string]msgr.Dispatcher{"plain": slow, "concurrent": msgr.Concurrent(1, slow)} {
		t.Run(name, func(t *testing.T) {
			inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
				server := startOn(t, stack, "127.0.0.1:0", msgr.Config{Dispatcher: dispatcher, MeasureTypes: true})
				client := startOn(t, stack, "", msgr.Config{MeasureTypes: true})
				c := client.connect(server.addr)
				var callers sync.WaitGroup
				for range 4 {
					callers.Go(func() { assert.Equal(t, msgr.CodeOK, callCode(t.Context(), c, 7)) })
				}
				synctest.Wait()
				hasty, cancel := context.WithTimeout(t.Context(), time.Second/2)
				defer cancel()
				assert.Equal(t, msgr.CodeDeadlineExceeded, callCode(hasty, c, 7))
				callers.Wait()
				synctest.Wait()

				served, called := server.Stats().Served[0], client.Stats().Called[0]
				assert.InDelta(t, 0+1+2+3, served.Queued.Seconds, 0.01)
				assert.InDelta(t, 4, served.Handler.Seconds, 0.01)
				assert.EqualValues(t, 4, served.Queued.Count(), "the one that was shed is only among the errors")
				assert.Equal(t, map[msgr.Code]uint64{msgr.CodeDeadlineExceeded: 1}, served.Errors)
				assert.InDelta(t, 1+2+3+4+0.5, called.Latency.Seconds, 0.01)
				assert.EqualValues(t, 4, served.Handler.Buckets[20], "those of up to %v", served.Handler.Bound(20))

				text, err := json.Marshal(served)
				require.NoError(t, err)
				assert.Contains(t, string(text), `"errors":{"deadline-exceeded":1}`)
				var decoded msgr.ServedStats
				require.NoError(t, json.Unmarshal(text, &decoded))
				assert.Equal(t, served, decoded)
			})
		})
	}
}

func TestAStreamIsMeasuredToItsEndInsideTheMiddleware(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		server := startOn(t, stack, "127.0.0.1:0", msgr.Config{Dispatcher: handler(func(context.Context, *msgr.Message) error {
			time.Sleep(time.Second)
			return msgr.CodeDataLoss
		})})
		client := startOn(t, stack, "", msgr.Config{MeasureTypes: true, WrapOpen: func(next msgr.OpenFunc) msgr.OpenFunc {
			return func(ctx context.Context, c *msgr.Conn, request *msgr.Message) (*msgr.Stream, error) {
				request.Type = 8
				return next(ctx, c, request)
			}
		}})
		c := client.connect(server.addr)
		stream, err := c.OpenStream(t.Context(), &msgr.Message{})
		require.NoError(t, err)
		_, err = stream.Finish()
		require.ErrorIs(t, err, msgr.CodeDataLoss)
		c.MarkDown()
		_, err = c.OpenStream(t.Context(), &msgr.Message{})
		require.Error(t, err)

		_, called := outcomes(client.Stats())
		assert.Equal(t, map[string]outcome{"8": {2, map[msgr.Code]uint64{msgr.CodeDataLoss: 1, msgr.CodeUnavailable: 1}}}, called)
		assert.InDelta(t, 1, client.Stats().Called[0].Latency.Seconds, 0.01)
		assert.Empty(t, server.Stats().Served, "it has not opted in")
	})
}

func TestAPeerThatSendsEveryTypeDoesNotGrowTheStats(t *testing.T) {
	const types, stray = math.MaxUint16 + 1, 1000
	server := start(t, msgr.Config{MeasureTypes: true, Dispatcher: msgr.Fast(handler(func(_ context.Context, m *msgr.Message) error {
		if m.Type < stray {
			return msgr.ErrUnhandled
		}
		return nil
	}))})
	c, ctx := start(t, msgr.Config{}).connect(server.addr), patient(t)
	for messageType := range types {
		require.NoError(t, c.Send(ctx, &msgr.Message{Type: msgr.MessageType(messageType)}))
	}
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		served := server.Stats().Served
		require.Len(t, served, msgr.MaxMeasuredTypes+1)
		assert.EqualValues(t, stray, served[0].Type, "those that nothing handles take no entry")
		assert.True(t, served[msgr.MaxMeasuredTypes].Other)
		assert.EqualValues(t, types-msgr.MaxMeasuredTypes, served[msgr.MaxMeasuredTypes].Handler.Count())
	}, testenv.Patience, time.Millisecond)
}

func TestQuantiles(t *testing.T) {
	var h msgr.Histogram
	assert.Zero(t, h.Quantile(0.5))
	h.Buckets[0], h.Buckets[3], h.Buckets[len(h.Buckets)-1] = 50, 40, 10
	for q, want := range map[float64]time.Duration{0: 0, 0.5: time.Microsecond, 0.7: 6 * time.Microsecond, 0.99: 33554432 * time.Microsecond} {
		assert.InDelta(t, want, h.Quantile(q), 1, "quantile %v", q)
	}
}
