package msgr_test

import (
	"context"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/msgrtest"
)

// These are corners that the seeds of internal/clustersim reach only by chance.

func TestARetainedOneWayMessageOutlivesItsConn(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		var kept context.Context
		var retained *msgr.Message
		server := startOn(t, stack, "127.0.0.1:0", msgr.Config{Dispatcher: handler(func(ctx context.Context, m *msgr.Message) error {
			m.Retain()
			kept, retained = ctx, m
			return nil
		})})
		conn := startOn(t, stack, "", msgr.Config{}).connect(server.addr)
		require.NoError(t, conn.Send(t.Context(), &msgr.Message{}))
		require.NoError(t, conn.Close(t.Context()))
		synctest.Wait()
		derived, cancel := context.WithCancel(kept)
		defer cancel()
		require.NoError(t, derived.Err())

		retained.Release()
		<-derived.Done()
		assert.Error(t, kept.Err())
	})
}

func TestAStreamWhoseRequestFoundNoRoomIsStillItsCallers(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		server := startOn(t, stack, "127.0.0.1:0", msgr.Config{Dispatcher: handler(func(ctx context.Context, _ *msgr.Message) error {
			<-ctx.Done()
			return nil
		})})
		faulty := msgrtest.NewFaulty(stack, msgrtest.Plan{})
		faulty.Stall() // First, so that the handshake cannot finish.
		conn := startOn(t, faulty, "", msgr.Config{ConnSend: msgr.Throttle{Messages: 1}}).connect(server.addr)
		// The second request waits with its caller's memory, since the first has taken the room.
		openTwo := func() error {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			_, err := conn.OpenStream(ctx, &msgr.Message{})
			require.NoError(t, err)
			second, err := conn.OpenStream(ctx, &msgr.Message{})
			require.NoError(t, err)
			_, err = second.Finish()
			return err
		}

		began := time.Now()
		require.ErrorIs(t, openTwo(), msgr.ErrNotRun)
		assert.Equal(t, time.Second, time.Since(began))

		time.AfterFunc(time.Millisecond, faulty.Resume)
		synctest.Wait()
		err := openTwo()
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.NotErrorIs(t, err, msgr.ErrNotRun)
	})
}

func TestMarkDownEndsAConnThatHasNoSocket(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		conn := startOn(t, stack, "", msgr.Config{Policy: msgr.LosslessClient}).connect("127.0.0.1:1")
		synctest.Wait()
		conn.MarkDown()
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		assert.NoError(t, conn.Wait(ctx))
	})
}

func TestALosslessConnKeepsNoAnswerPastItsDeadline(t *testing.T) {
	for name, opens := range map[string]bool{"reply": false, "stream": true} {
		t.Run(name, func(t *testing.T) {
			inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
				faulty := msgrtest.NewFaulty(stack, msgrtest.Plan{})
				server := startOn(t, stack, "127.0.0.1:0", msgr.Config{Policy: msgr.StatefulServer, Dispatcher: handler(func(ctx context.Context, m *msgr.Message) error {
					faulty.Stall()
					if opens {
						return m.Stream().Send(&msgr.Message{Data: pattern(1000, 0)})
					}
					return m.Reply(ctx, &msgr.Message{Data: pattern(1000, 0)})
				})})
				conn := startOn(t, faulty, "", msgr.Config{Policy: msgr.LosslessClient}).connect(server.addr)
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				if opens {
					go conn.OpenStream(ctx, &msgr.Message{}) //nolint:errcheck // Only the server's end matters.
				} else {
					go conn.Call(ctx, &msgr.Message{}) //nolint:errcheck // As above.
				}

				time.Sleep(time.Second / 2)
				require.Equal(t, 1000, server.Stats().SendQueue.Bytes)
				time.Sleep(time.Second)
				assert.Zero(t, server.Stats().SendQueue)
			})
		})
	}
}

func TestAConnWithNoSocketKeepsNoAnswerPastItsDeadline(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		arrived := make(chan *msgr.Conn)
		server := startOn(t, stack, "127.0.0.1:0", msgr.Config{Policy: msgr.StatefulServer, Dispatcher: handler(func(ctx context.Context, m *msgr.Message) error {
			arrived <- m.Conn()
			time.Sleep(time.Second)
			return m.Reply(ctx, &msgr.Message{Data: pattern(1000, 0)})
		})})
		conn := startOn(t, stack, "", msgr.Config{Policy: msgr.LosslessClient}).connect(server.addr)
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		go conn.Call(ctx, &msgr.Message{}) //nolint:errcheck // Only the server's end matters.
		accepted := <-arrived
		conn.MarkDown()

		time.Sleep(3 * time.Second / 2)
		require.Equal(t, msgr.StateStandby, accepted.Stats().State)
		require.Equal(t, 1000, server.Stats().SendQueue.Bytes)
		time.Sleep(time.Second)
		assert.Zero(t, server.Stats().SendQueue)
	})
}

func TestFailingAStreamEndsAWriteThatWaitsForTheLink(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		faulty, waited := msgrtest.NewFaulty(stack, msgrtest.Plan{}), make(chan time.Duration)
		config := msgr.Config{Policy: msgr.StatefulServer, ConnSend: msgr.Throttle{Messages: 1}}
		config.Dispatcher = handler(func(_ context.Context, m *msgr.Message) (err error) {
			faulty.Stall()
			began := time.Now()
			time.AfterFunc(time.Second, func() { m.Fail(msgr.CodeAborted) })
			for err == nil { // The second finds no room, and so waits to be acknowledged.
				_, err = m.Stream().Write([]byte("piece"))
			}
			waited <- time.Since(began)
			return nil
		})
		server := startOn(t, stack, "127.0.0.1:0", config)
		_, err := startOn(t, faulty, "", msgr.Config{Policy: msgr.LosslessClient}).connect(server.addr).OpenStream(t.Context(), &msgr.Message{})
		require.NoError(t, err)
		assert.Equal(t, time.Second, <-waited)
	})
}

func TestAStreamThatIsReleasedAsItExpiresGivesBackItsWindow(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		server := startOn(t, stack, "127.0.0.1:0", msgr.Config{Dispatcher: msgr.Concurrent(2, handler(func(_ context.Context, m *msgr.Message) error {
			<-m.Stream().Context().Done()
			return nil
		}))})
		// The second expires between two sweeps, and the caller's word of that comes later still.
		conn := startOn(t, stack, "", msgr.Config{}).connect(server.addr)
		for _, timeout := range []time.Duration{time.Second, time.Second + time.Millisecond} {
			ctx, cancel := context.WithTimeout(t.Context(), timeout)
			defer cancel()
			_, err := conn.OpenStream(ctx, &msgr.Message{})
			require.NoError(t, err)
		}
		synctest.Wait()
		require.NotZero(t, server.Stats().Budgeted)
		time.Sleep(2 * time.Second)
		assert.Zero(t, server.Stats().Budgeted)
	})
}

func TestAClaimantThatIsLeavingGetsNoNestedCall(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		as := sharedKeyring(t)
		rightful := startOn(t, stack, "127.0.0.1:0", losslessPeer(as("osd.2"), "rightful"))
		config := losslessPeer(as("osd.1"), "")
		config.Dispatcher = handler(func(ctx context.Context, m *msgr.Message) error {
			time.Sleep(time.Second) // The claimant says that it is leaving.
			conn, err := m.Conn().Messenger().Connect(rightful.addr)
			if err != nil {
				return err
			}
			reply, err := conn.Call(ctx, &msgr.Message{})
			if err != nil {
				return err
			}
			return m.Reply(ctx, reply)
		})
		relay := startOn(t, stack, "127.0.0.1:0", config)
		claim := losslessPeer(as("osd.3"), "claimant")
		claim.Advertise = netip.MustParseAddrPort(rightful.addr)
		claimant := startOn(t, stack, "127.0.0.1:0", claim)

		time.AfterFunc(time.Second/2, func() { assert.NoError(t, claimant.Shutdown(t.Context())) })
		mustReach(t, claimant.connect(relay.addr), "rightful")
		time.Sleep(time.Second)
	})
}

func TestShutdownWaitsASecondForAPeerThatFrozeAsItsConnOpened(t *testing.T) {
	const delay = time.Millisecond
	for steps := range 12 {
		inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
			faulty := msgrtest.NewFaulty(stack, msgrtest.Plan{Delay: delay})
			server := startOn(t, stack, "127.0.0.1:0", msgr.Config{})
			conn := startOn(t, faulty, "", msgr.Config{}).connect(server.addr)
			defer conn.MarkDown()
			time.Sleep(time.Duration(steps)*delay + delay/2)
			faulty.Stall()

			ctx, cancel := context.WithTimeout(t.Context(), time.Second+delay)
			defer cancel()
			assert.NoError(t, server.Shutdown(ctx), "frozen after %d steps", steps)
		})
	}
}

func TestALongPollKeepsNoLargeCallOfItsConnWaiting(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		const size, typePoll = 512 << 10, 1
		var mux msgr.Mux
		mux.Handle(0, acknowledge)
		mux.Handle(typePoll, msgr.Concurrent(1, handler(func(ctx context.Context, _ *msgr.Message) error {
			<-ctx.Done()
			return nil
		})))
		server := startOn(t, stack, "127.0.0.1:0", msgr.Config{Dispatcher: &mux, Receive: msgr.Throttle{Bytes: 2 * size}, ConnReceive: msgr.Throttle{Bytes: size / 2}})
		healthy := startOn(t, stack, "", msgr.Config{}).connect(server.addr)
		go healthy.Call(t.Context(), &msgr.Message{Type: typePoll}) //nolint:errcheck // It ends with the test.

		// These have asked for room, and freeze before they hear that they have it.
		faulty := msgrtest.NewFaulty(stack, msgrtest.Plan{Delay: time.Millisecond})
		host := startOn(t, faulty, "", msgr.Config{})
		var frozen []*msgr.Conn
		for range 4 {
			conn, err := host.ConnectNew(server.addr)
			require.NoError(t, err)
			frozen = append(frozen, conn)
		}
		time.Sleep(time.Second)
		for _, conn := range frozen {
			go conn.Call(t.Context(), &msgr.Message{Data: make([]byte, size)}) //nolint:errcheck // As above.
		}
		synctest.Wait()
		faulty.Stall()

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := healthy.Call(ctx, &msgr.Message{Data: make([]byte, size)})
		assert.NoError(t, err)
	})
}
