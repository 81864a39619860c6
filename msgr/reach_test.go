package msgr_test

import (
	"context"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/msgrtest"
)

func TestReachSaysHowOneDialWentAndWaitsOutNoBackoff(t *testing.T) {
	for _, policy := range []msgr.Policy{msgr.LossyClient, msgr.LosslessClient, msgr.LosslessPeer} {
		t.Run(policy.String(), func(t *testing.T) {
			inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
				const addr = "127.0.0.1:6800"
				client, began := startOn(t, stack, "", msgr.Config{Policy: policy}), time.Now()
				for range 10 {
					_, err := client.Reach(patient(t), addr)
					require.ErrorIs(t, err, syscall.ECONNREFUSED)
					assert.Equal(t, msgr.CodeUnavailable, msgr.CodeOf(err))
				}
				startOn(t, stack, addr, msgr.Config{Policy: msgr.StatefulServer})
				c, err := client.Reach(patient(t), addr)
				require.NoError(t, err)
				assert.Same(t, client.connect(addr), c)
				assert.Equal(t, msgr.StateOpen, c.Stats().State)
				assert.Zero(t, time.Since(began))
			})
		})
	}
}

func TestFailFastSurvivesAReconnectButNotADeadPeer(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		faulty := msgrtest.NewFaulty(stack, msgrtest.Plan{})
		config := msgr.Config{Policy: msgr.StatefulServer, Dispatcher: msgr.Concurrent(8, handler(func(ctx context.Context, m *msgr.Message) error {
			time.Sleep(100 * time.Millisecond)
			return acknowledge(ctx, m)
		}))}
		server := startOn(t, faulty, "127.0.0.1:6800", config)
		client := startOn(t, stack, "", msgr.Config{Policy: msgr.LosslessClient})
		c := client.connect(server.addr)
		begin := func(failFast bool) chan error {
			result := make(chan error, 1)
			go func() {
				_, err := c.Call(patient(t), &msgr.Message{FailFast: failFast})
				result <- err
			}()
			synctest.Wait()
			return result
		}

		sent := begin(true)
		faulty.Cut()
		require.NoError(t, testenv.Receive(t, sent))

		sent, began := begin(true), time.Now()
		patientCall := begin(false)
		go server.Close()
		err := testenv.Receive(t, sent)
		assert.ErrorIs(t, err, msgr.CodeUnavailable)
		assert.NotErrorIs(t, err, msgr.ErrNotRun)
		assert.ErrorIs(t, testenv.Receive(t, begin(true)), msgr.ErrNotRun)
		stream, err := c.OpenStream(patient(t), &msgr.Message{FailFast: true, Data: make([]byte, 100<<10)})
		require.NoError(t, err)
		_, err = stream.Finish()
		assert.ErrorIs(t, err, msgr.ErrNotRun)
		assert.Less(t, time.Since(began), 100*time.Millisecond)
		assert.Empty(t, patientCall)

		startOn(t, stack, server.addr, config)
		assert.ErrorIs(t, testenv.Receive(t, patientCall), msgr.ErrRemoteReset)
		require.NoError(t, c.Ready(patient(t)))
		assert.NoError(t, testenv.Receive(t, begin(true)))
	})
}

func TestAcceptedSaysWhetherAStreamHasBegun(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		var mux msgr.Mux
		mux.HandleFunc(1, func(_ context.Context, m *msgr.Message) error {
			time.Sleep(time.Second)
			_, err := m.Stream().Receive()
			return err
		})
		mux.Handle(2, acknowledge)
		server := startOn(t, stack, "127.0.0.1:6800", msgr.Config{Dispatcher: &mux})
		c := startOn(t, stack, "", msgr.Config{}).connect(server.addr)
		accepted := func(kind msgr.MessageType, timeout time.Duration) error {
			ctx, cancel := context.WithTimeout(t.Context(), timeout)
			defer cancel()
			stream, err := c.OpenStream(ctx, &msgr.Message{Type: kind})
			require.NoError(t, err)
			defer stream.Close()
			return stream.Accepted()
		}

		began := time.Now()
		assert.NoError(t, accepted(1, time.Minute))
		assert.Equal(t, time.Second, time.Since(began))
		assert.NoError(t, accepted(2, time.Minute), "an answer with no stream")
		assert.ErrorIs(t, accepted(3, time.Minute), msgr.ErrNotRun)
		assert.ErrorIs(t, accepted(1, time.Second/2), context.DeadlineExceeded)
	})
}

func TestReachDialsAPeerThatWouldHaveDialledUsHadItNotRestarted(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		config := msgr.Config{Policy: msgr.StatefulServer, Dispatcher: echo}
		a, b := startOn(t, stack, "127.0.0.1:6800", config), startOn(t, stack, "127.0.0.1:6801", config)
		_, err := b.Reach(patient(t), a.addr)
		require.NoError(t, err)
		require.NoError(t, b.Close())
		a.await(msgr.EventInterrupted)

		_, err = a.Reach(patient(t), b.addr)
		require.ErrorIs(t, err, syscall.ECONNREFUSED)
		startOn(t, stack, b.addr, config)
		c, err := a.Reach(patient(t), b.addr)
		require.NoError(t, err)
		_, err = c.Call(patient(t), &msgr.Message{FailFast: true})
		assert.NoError(t, err)
	})
}
