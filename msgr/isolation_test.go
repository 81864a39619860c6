package msgr_test

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/dispatch"
	"github.com/asyncmsgr/asyncmsgr/msgr/msgrtest"
)

// These tests run on virtual time, so their bounds on it are exact.

// serveBlocks answers each call with so many bytes.
func serveBlocks(size int) msgr.Dispatcher {
	block := make([]byte, size)
	return handler(func(ctx context.Context, m *msgr.Message) error { return m.Reply(ctx, &msgr.Message{Data: block}) })
}

// timed returns how long something takes that must succeed.
func timed(t *testing.T, fn func() error) time.Duration {
	t.Helper()
	began := time.Now()
	require.NoError(t, fn())
	return time.Since(began)
}

// eachPolicy runs a test on virtual time, with several loops, on lossy conns and on lossless ones.
func eachPolicy(t *testing.T, test func(t *testing.T, stack msgr.Stack, config msgr.Config)) {
	for _, policy := range []msgr.Policy{msgr.LossyClient, msgr.LosslessPeer} {
		t.Run(policy.String(), func(t *testing.T) {
			inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
				test(t, stack, msgr.Config{Policy: policy, Loops: 2, Logger: zerolog.Nop()})
			})
		})
	}
}

func with(config msgr.Config, pool *chunkpool.Pool, d msgr.Dispatcher) msgr.Config {
	config.Pool, config.Dispatcher = pool, d
	return config
}

func TestAnOverloadedServerWorksAtItsCapacityAndRefusesTheRestAtOnce(t *testing.T) {
	const slots, work, seconds = 4, 10 * time.Millisecond, 2
	const capacity = seconds * slots * int(time.Second/work)
	for _, offered := range []int{capacity * 3 / 2, capacity * 5} {
		inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
			server, c := pairOn(t, stack, msgr.Config{Dispatcher: msgr.Concurrent(slots, handler(func(ctx context.Context, m *msgr.Message) error {
				time.Sleep(work)
				return acknowledge(ctx, m)
			}))})
			var succeeded, refused atomic.Int64
			var callers sync.WaitGroup
			for range offered {
				callers.Go(func() {
					began := time.Now()
					switch err := callWith(within(t, 100*time.Millisecond), c, &msgr.Message{}); {
					case err == nil:
						succeeded.Add(1)
					case errors.Is(err, msgr.ErrOverloaded) && errors.Is(err, msgr.ErrNotRun) && time.Since(began) < time.Millisecond:
						refused.Add(1)
					}
				})
				time.Sleep(seconds * time.Second / time.Duration(offered))
			}
			callers.Wait()
			assert.Greater(t, int(succeeded.Load()), capacity*95/100)
			assert.Greater(t, int(succeeded.Load()+refused.Load()), offered*97/100)
			assert.EqualValues(t, refused.Load(), server.Stats().Refused)
		})
	}
}

func TestFrozenServersLeaveAClientsWritesToAHealthyOneAlone(t *testing.T) {
	eachPolicy(t, func(t *testing.T, stack msgr.Stack, config msgr.Config) {
		host, write := msgrtest.NewFaulty(stack, msgrtest.Plan{}), &msgr.Message{Data: make([]byte, 1<<20)}
		shared := newPool(t, chunkpool.Config{})
		client := startOn(t, stack, "", with(config, smallPool(t), nil))
		healthy := client.connect(startOn(t, stack, "127.0.0.1:0", with(config, shared, acknowledge)).addr)
		var frozen []*msgr.Conn
		for range 12 {
			frozen = append(frozen, client.connect(startOn(t, host, "127.0.0.1:0", with(config, shared, acknowledge)).addr))
			require.NoError(t, callWith(t.Context(), frozen[len(frozen)-1], write))
		}
		host.Stall()
		defer host.Resume()
		for _, c := range frozen {
			go callMany(t.Context(), c, 8, write)
			sendMany(t, c, 8, *write)
		}
		for range 10 {
			assert.Less(t, timed(t, func() error {
				return errors.Join(healthy.Send(t.Context(), write), callWith(t.Context(), healthy, write))
			}), 10*time.Millisecond)
			time.Sleep(100 * time.Millisecond)
		}
		client.MarkDownAll()
	})
}

func TestFrozenClientsLeaveAHealthyOnesReadsAlone(t *testing.T) {
	eachPolicy(t, func(t *testing.T, stack msgr.Stack, config msgr.Config) {
		host, shared := msgrtest.NewFaulty(stack, msgrtest.Plan{}), newPool(t, chunkpool.Config{})
		server := startOn(t, stack, addrB, with(config, smallPool(t), msgr.Concurrent(4, serveBlocks(4<<20))))
		healthy := startOn(t, stack, "", with(config, shared, nil)).connect(addrB)
		var frozen []*msgr.Conn
		for range 30 {
			frozen = append(frozen, startOn(t, host, "", with(config, shared, nil)).connect(addrB))
			require.NoError(t, frozen[len(frozen)-1].Ready(t.Context()))
		}
		synctest.Wait()
		host.Stall()
		defer host.Resume()
		for _, c := range frozen {
			go callMany(t.Context(), c, 16, &msgr.Message{})
		}
		for range 10 {
			assert.Less(t, timed(t, func() error { return callWith(t.Context(), healthy, &msgr.Message{}) }), 100*time.Millisecond)
			time.Sleep(100 * time.Millisecond)
		}
		assert.Zero(t, server.Stats().Spills)
		server.MarkDownAll()
	})
}

func TestWhenTooManyRepliesWaitTheSlowestFailsAndTheHandlerGoesOn(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		const clients = dispatch.AsideFactor + 1
		host, block := msgrtest.NewFaulty(stack, msgrtest.Plan{}), make([]byte, 16<<20)
		frozen, failures := make(chan struct{}), make(chan error, clients+1)
		server := startOn(t, stack, addrB, msgr.Config{Logger: zerolog.Nop(), Dispatcher: msgr.Concurrent(1, handler(func(ctx context.Context, m *msgr.Message) error {
			<-frozen
			err := m.Reply(ctx, &msgr.Message{Data: block})
			if err != nil {
				failures <- err
			}
			return err
		}))})
		ended := make(chan error, clients)
		for range clients {
			c := startOn(t, host, "", msgr.Config{}).connect(addrB)
			go func() { ended <- callWith(t.Context(), c, &msgr.Message{}) }()
		}
		time.Sleep(time.Second)
		require.Equal(t, clients, server.Stats().Serving)
		host.Stall()
		close(frozen)
		time.Sleep(time.Second)
		require.Len(t, failures, 1)
		assert.ErrorIs(t, <-failures, msgr.ErrQueueFull)

		host.Resume()
		codes := map[msgr.Code]int{}
		for range clients {
			codes[msgr.CodeOf(<-ended)]++
		}
		assert.Equal(t, map[msgr.Code]int{msgr.CodeOK: clients - 1, msgr.CodeResourceExhausted: 1}, codes)
	})
}

func TestStreamsThatNobodyReadsHoldUpNoCallAndFitThePool(t *testing.T) {
	eachPolicy(t, func(t *testing.T, stack msgr.Stack, config msgr.Config) {
		var mux msgr.Mux
		mux.Handle(0, serveBlocks(1<<20))
		mux.Handle(1, streaming(func(s *msgr.Stream) error {
			_, err := io.Copy(s, rand.NewChaCha8([32]byte{}))
			return err
		}))
		server := startOn(t, stack, addrB, with(config, smallPool(t), &mux))
		c := startOn(t, stack, "", with(config, smallPool(t), nil)).connect(addrB)
		for range 500 {
			openStream(t, c, &msgr.Message{Type: 1})
		}
		time.Sleep(time.Second)
		assert.Less(t, timed(t, func() error { return callWith(t.Context(), c, &msgr.Message{}) }), time.Millisecond)
		_, err := io.CopyN(io.Discard, openStream(t, c, &msgr.Message{Type: 1}), 8<<20)
		assert.NoError(t, err)
		assert.Zero(t, server.Stats().Spills)
	})
}

// Each primary gets the slots of one replica first, and its streams there wait for those to the other.
func TestUploadsThatAreTeedToTwoFullReplicasAllEnd(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		store := func() msgr.Dispatcher {
			return msgr.Concurrent(1, handler(func(_ context.Context, m *msgr.Message) error {
				_, err := io.Copy(io.Discard, m.Stream())
				return err
			}))
		}
		for _, addr := range []string{addrA, addrB} {
			startOn(t, stack, addr, msgr.Config{Dispatcher: store()})
			idle := startOn(t, stack, "", msgr.Config{}).connect(addr)
			for range dispatch.AsideFactor { // So that no other handler can give up its slot.
				require.NoError(t, openStream(t, idle, &msgr.Message{}).Accepted())
			}
		}
		time.Sleep(time.Second)
		tee := func(primary *node, addrs ...string) chan error {
			first := openStream(t, primary.connect(addrs[0]), &msgr.Message{})
			return inBackground(func() error {
				time.Sleep(time.Millisecond)
				second := openStream(t, primary.connect(addrs[1]), &msgr.Message{})
				_, err := io.MultiWriter(first, second).Write(make([]byte, 1<<20))
				return errors.Join(err, first.Close(), second.Close())
			})
		}
		one, other := tee(startOn(t, stack, "", msgr.Config{}), addrA, addrB), tee(startOn(t, stack, "", msgr.Config{}), addrB, addrA)
		began := time.Now()
		err := errors.Join(<-one, <-other)
		assert.ErrorIs(t, err, msgr.ErrOverloaded)
		assert.ErrorIs(t, err, msgr.ErrNotRun)
		assert.Less(t, time.Since(began), 3*time.Second)
	})
}

func TestANewStreamStartsFromWhatItsConnHasLearnt(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		const roundTrip = 40 * time.Millisecond
		far, object := msgrtest.NewFaulty(stack, msgrtest.Plan{Delay: roundTrip / 2}), make([]byte, 512<<10)
		startOn(t, far, addrB, msgr.Config{Dispatcher: streaming(func(s *msgr.Stream) error {
			_, err := s.Write(object)
			return err
		})})
		c := startOn(t, far, "", msgr.Config{}).connect(addrB)
		download := func() error {
			_, err := io.Copy(io.Discard, openStream(t, c, &msgr.Message{}))
			return err
		}
		for range 5 {
			require.NoError(t, download())
		}
		assert.LessOrEqual(t, timed(t, download), roundTrip*5/2)
	})
}

func TestTheDefaultPoolFitsTheMemoryLimit(t *testing.T) {
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(256 << 20))
	m, err := msgr.New(msgrtest.NewMemory(), msgr.Config{})
	require.NoError(t, err)
	defer m.Close()
	assert.InDelta(t, 256<<20/3, m.Stats().Pool.MaxBytes, 4<<20)
}

func TestFrozenUploadersHoldUpNoCall(t *testing.T) {
	for name, read := range map[string]func(*msgr.Stream) error{
		"Receive":  func(s *msgr.Stream) error { _, err := s.Receive(); return err },
		"ReadInto": func(s *msgr.Stream) error { _, err := s.ReadInto(chunkpool.Lend(make([]byte, 1), nil)); return err },
	} {
		t.Run(name, func(t *testing.T) {
			eachPolicy(t, func(t *testing.T, stack msgr.Stack, config msgr.Config) {
				const slots = 4
				server := startOn(t, stack, addrB, with(config, nil, msgr.Concurrent(slots, handler(func(ctx context.Context, m *msgr.Message) error {
					if m.Stream() == nil {
						return acknowledge(ctx, m)
					}
					return read(m.Stream())
				}))))
				host := msgrtest.NewFaulty(stack, msgrtest.Plan{})
				frozen := startOn(t, host, "", config).connect(addrB)
				for range slots {
					require.NoError(t, openStream(t, frozen, &msgr.Message{}).Accepted())
				}
				host.Stall()
				defer host.Resume()
				healthy := startOn(t, stack, "", config).connect(addrB)
				assert.NoError(t, callWith(within(t, 20*time.Millisecond), healthy, &msgr.Message{}))
				server.MarkDownAll()
			})
		})
	}
}
