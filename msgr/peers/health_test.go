package peers_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/msgrtest"
	"github.com/asyncmsgr/asyncmsgr/msgr/peers"
)

func TestHealthyPeersShareTheCalls(t *testing.T) {
	for name, call := range everyWay {
		t.Run(name, func(t *testing.T) {
			simulate(t, 3, lossy, func(t *testing.T, c *cluster) {
				c.mustRun(call, 1, 300)
				for _, d := range c.daemons {
					assert.Greater(t, d.begun.Load(), int64(40))
					assert.Equal(t, peers.StateUp, c.stats(d).State)
					assert.Zero(t, c.stats(d).Hedges+c.stats(d).Errors)
				}
			})
		})
	}
}

func TestADeadPeerIsPassedOverAtOnceAndUsedAgain(t *testing.T) {
	withEveryPolicy(t, 3, func(t *testing.T, c *cluster) {
		dead := c.daemons[0]
		for _, call := range everyWay {
			c.mustRun(call, 1, 10)
			c.takeMissed()
			dead.kill()
			synctest.Wait()
			assert.LessOrEqual(t, c.mustRun(call, 4, 50).quantile(1), 25*ms) // A lossless conn may wait out its least back-off.
			assert.Equal(t, peers.StateDown, c.stats(dead).State)
			assert.Contains(t, c.stats(dead).LastError, "refused")

			began := time.Now()
			_, err := c.Call(patient(t), dead.id, &msgr.Message{})
			assert.ErrorIs(t, err, msgr.ErrNotRun)
			_, err = c.Quorum(patient(t), c.ids, 3, same(nil))
			assert.ErrorIs(t, err, msgr.CodeUnavailable)
			assert.Zero(t, time.Since(began))

			time.Sleep(time.Minute)
			dead.start()
			before := dead.served.Load()
			c.mustRun(call, 1, 50)
			assert.Greater(t, dead.served.Load(), before)
		}
	})
}

func TestAPeerThatDiesInACallFailsOnlyWhatMayHaveRun(t *testing.T) {
	withEveryPolicy(t, 2, func(t *testing.T, c *cluster) {
		c.connect()
		c.allTake(10 * ms)
		time.AfterFunc(5*ms, c.daemons[0].kill)
		var reads run
		var reading sync.WaitGroup
		reading.Go(func() { reads = c.run((*cluster).first, 20, 1, time.Minute) })
		writes := c.run((*cluster).any, 20, 1, time.Minute)
		reading.Wait()

		assert.Empty(t, reads.errs)
		require.NotEmpty(t, writes.errs)
		for _, err := range writes.errs {
			assert.ErrorIs(t, err, msgr.CodeUnavailable)
			assert.NotErrorIs(t, err, msgr.ErrNotRun)
		}
		assert.Less(t, max(reads.quantile(1), writes.quantile(1)), 100*ms)
	})
}

// The next daemon goes down at the instant that the last is back, while the client is still resting between dials.
func TestARollingRestartFailsNoCall(t *testing.T) {
	withEveryPolicy(t, 3, func(t *testing.T, c *cluster) {
		c.allTake(20 * ms)
		var load sync.WaitGroup
		for _, call := range everyWay {
			load.Go(func() { assert.Empty(t, c.run(call, 1, 250, time.Minute).errs) })
		}
		for _, d := range c.daemons {
			require.NoError(t, d.messenger.Shutdown(patient(t)))
			time.Sleep(1500 * ms)
			d.start()
		}
		load.Wait()
	})
}

func TestAHostThatDoesNotAnswerHoldsUpNothing(t *testing.T) {
	for name, call := range everyWay {
		t.Run(name, func(t *testing.T) {
			simulate(t, 3, lossy, func(t *testing.T, c *cluster) {
				c.daemons[0].addr = msgrtest.Unanswered
				c.Update(membersOf(c.daemons...))
				assert.LessOrEqual(t, c.mustRun(call, 4, 10).quantile(1), 51*ms)
				time.Sleep(15 * time.Second)
				assert.Equal(t, ms, c.mustRun(call, 4, 10).quantile(1))

				began := time.Now()
				_, err := c.Call(patient(t), "osd.0", &msgr.Message{})
				assert.ErrorIs(t, err, msgr.ErrNotRun)
				assert.LessOrEqual(t, time.Since(began), time.Second)
			})
		})
	}
}

func TestADeadPeerIsNotDialledForEachCall(t *testing.T) {
	simulate(t, 2, lossy, func(t *testing.T, c *cluster) {
		c.daemons[0].kill()
		c.mustRun((*cluster).any, 1, 3000)
		assert.Less(t, c.client.Stats().CreatedConns, uint64(20))
		c.daemons[1].kill()
		c.run(func(c *cluster, ctx context.Context) error { time.Sleep(ms); return c.any(ctx) }, 1, 1000, time.Minute)
		assert.Less(t, c.client.Stats().CreatedConns, uint64(80))
	})
}

// vary makes each call take from one to two times as long as its daemon is set to.
func (c *cluster) vary() {
	for _, d := range c.daemons {
		d.handle(func(ctx context.Context, m *msgr.Message) error {
			if err := sleep(ctx, rand.N(time.Duration(d.takes.Load()))); err != nil {
				return err
			}
			return d.answer(ctx, m)
		})
	}
}

func TestOneSlowReplicaOfSixLeavesTheTailAlone(t *testing.T) {
	firstFour := func(c *cluster, ctx context.Context) error {
		_, err := c.First(ctx, c.ids, 4, same(nil))
		return err
	}
	for callers, ways := range map[int]map[string]way{
		1:  {"any": (*cluster).any, "hedge": (*cluster).hedge},
		12: {"any": (*cluster).any, "first": (*cluster).first, "first four": firstFour},
	} {
		for name, call := range ways {
			t.Run(fmt.Sprint(name, "/", callers), func(t *testing.T) {
				simulate(t, 6, lossy, func(t *testing.T, c *cluster) {
					c.vary()
					healthy := c.mustRun(call, callers, 300/callers)
					usual, slow := c.requests(), c.daemons[2]
					slow.take(100 * ms)
					sick := c.mustRun(call, callers, 1800/callers)
					assert.LessOrEqual(t, sick.quantile(0.99), healthy.quantile(0.99)*3/2)
					assert.LessOrEqual(t, c.requests()-usual, 6*usual*11/10)
				})
			})
		}
	}
}

func TestASlowPeerShowsAndIsUsedAgainWhenItRecovers(t *testing.T) {
	for _, name := range []string{"any", "first", "hedge", "stream"} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 3, lossy, func(t *testing.T, c *cluster) {
				call, slow := everyWay[name], c.daemons[1]
				c.allTake(10 * ms)
				if slow.take(800 * ms); name == "stream" {
					slow.faulty.SetPlan(msgrtest.Plan{Delay: 800 * ms})
				}
				c.mustRun(call, 1, 1000)
				assert.Less(t, slow.begun.Load(), int64(15))
				assert.Equal(t, peers.StateSlow, c.stats(slow).State)
				assert.Greater(t, c.stats(slow).Latency, 400*ms)

				slow.take(10 * ms)
				slow.faulty.SetPlan(msgrtest.Plan{})
				c.mustRun(call, 1, 1100)
				before := slow.begun.Load()
				c.mustRun(call, 1, 200)
				assert.Greater(t, slow.begun.Load()-before, int64(20))
				assert.Equal(t, peers.StateUp, c.stats(slow).State)
			})
		})
	}
}

func TestAFrozenPeerCatchesFewOfAnysCalls(t *testing.T) {
	withEveryPolicy(t, 3, func(t *testing.T, c *cluster) {
		c.allTake(100 * ms)
		c.mustRun((*cluster).any, 6, 5)
		c.daemons[0].faulty.Stall()
		assert.LessOrEqual(t, len(c.run((*cluster).any, 6, 200, 2*time.Second).errs), 6)
	})
}

func TestEveryReadThatAFrozenPeerCatchesIsHedged(t *testing.T) {
	withEveryPolicy(t, 3, func(t *testing.T, c *cluster) {
		c.mustRun((*cluster).first, 3, 20)
		c.daemons[0].faulty.Stall()
		assert.Less(t, c.mustRun((*cluster).first, 150, 1).quantile(1), 100*ms)
		assert.Greater(t, c.stats(c.daemons[0]).Hedges, uint64(10), "which is more than the budget")
	})
}

func TestAPeerThatFailsQuicklyDoesNotDrawTheCalls(t *testing.T) {
	simulate(t, 3, lossy, func(t *testing.T, c *cluster) {
		c.connect()
		bad := c.daemons[0]
		bad.take(0)
		bad.fail(errors.New("input/output error"))
		assert.Less(t, len(c.run((*cluster).any, 1, 1000, time.Minute).errs), 20)
		assert.Equal(t, uint64(bad.begun.Load()-1), c.stats(bad).Errors)

		c.configure(peers.Config{})
		c.connect()
		bad.begun.Store(0)
		bad.fail(fs.ErrNotExist) // It is new, and empty.
		c.mustRun((*cluster).first, 1, 1000)
		assert.Less(t, bad.begun.Load(), int64(20))
	})
}

func TestOneOverloadedPeerFailsNoCall(t *testing.T) {
	simulate(t, 3, lossy, func(t *testing.T, c *cluster) {
		c.connect()
		c.daemons[0].fail(msgr.CodeResourceExhausted)
		c.mustRun((*cluster).first, 150, 1)
		assert.Greater(t, c.stats(c.daemons[0]).Errors, uint64(10), "which is more than the budget")
	})
}

func TestASlowClusterIsNotAskedTwice(t *testing.T) {
	troubles := map[string]func(*daemon){
		"slow": func(d *daemon) { d.take(100 * ms) },
		"hung": func(d *daemon) { d.take(hung) },
		"often slow": func(d *daemon) {
			d.handle(func(ctx context.Context, m *msgr.Message) error {
				if err := sleep(ctx, time.Duration(rand.N(3)/2)*100*ms); err != nil {
					return err
				}
				return d.answer(ctx, m)
			})
		},
		"refusing": func(d *daemon) { d.fail(msgr.CodeUnavailable) },
	}
	for name, trouble := range troubles {
		for _, callers := range []int{1, 30} {
			t.Run(fmt.Sprint(name, "/", callers), func(t *testing.T) {
				simulate(t, 6, lossy, func(t *testing.T, c *cluster) {
					c.mustRun((*cluster).first, callers, 210/callers)
					before := c.requests()
					for _, d := range c.daemons {
						trouble(d)
					}
					calls := 300 + 30*callers // Those in flight as the trouble begins may each be made again.
					c.run((*cluster).first, callers, calls/callers, time.Second)
					assert.LessOrEqual(t, c.requests()-before, calls*11/10)
				})
			})
		}
	}
}

func TestAnOverloadedClusterIsNotAskedTwice(t *testing.T) {
	for _, name := range []string{"any", "first"} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 3, lossy, func(t *testing.T, c *cluster) {
				const calls = 3000 // In 4 s, which is twice the capacity.
				c.allTake(500 * ms)
				var offered sync.WaitGroup
				for range calls {
					offered.Go(func() { _ = everyWay[name](c, within(t, 800*ms)) })
					time.Sleep(4 * time.Second / calls)
				}
				offered.Wait()
				var arrived, refused uint64
				for _, d := range c.daemons {
					arrived, refused = arrived+c.stats(d).Calls, refused+d.messenger.Stats().Refused
				}
				assert.Greater(t, refused, uint64(calls/10))
				assert.LessOrEqual(t, arrived, uint64(calls*11/10))
			})
		})
	}
}

// Each peer is given the same traffic, a tenth of them are dead, and then all is quiet for a minute.
func TestCostIsInProportionToThePeers(t *testing.T) {
	type cost struct{ messages, dials, allocations float64 }
	measure := func(n int) (perPeer cost) {
		synctest.Test(t, func(t *testing.T) {
			stack := msgrtest.NewMemory()
			host, client := start(t, stack, msgr.Config{Dispatcher: &daemon{}}), start(t, stack, msgr.Config{})
			members := map[string]peers.Peer{}
			for i := range n {
				addr := fmt.Sprint("127.0.0.1:", 7000+i)
				if members[fmt.Sprint(i)] = (peers.Peer{Addr: addr}); i%10 != 0 {
					listen(t, host, addr)
				}
			}
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			set := peers.New(client, peers.Config{})
			for i := range n {
				if i%(n/5) == 0 {
					set.Update(members)
				}
				ids := []string{fmt.Sprint(i), fmt.Sprint((i + 1) % n), fmt.Sprint((i + 2) % n)}
				_, anyErr := set.Any(t.Context(), set.IDs(), &msgr.Message{})
				_, readErr := set.First(t.Context(), ids, 1, same(nil))
				_, writeErr := set.Quorum(t.Context(), ids, 2, same(nil))
				require.NoError(t, errors.Join(anyErr, readErr, writeErr))
			}
			time.Sleep(time.Minute)
			runtime.ReadMemStats(&after)
			stats := client.Stats()
			perPeer = cost{float64(stats.MessagesSent) / float64(n), float64(stats.CreatedConns) / float64(n), float64(after.Mallocs-before.Mallocs) / float64(n)}
		})
		return perPeer
	}
	few, many := measure(50), measure(500)
	t.Logf("for each of 50: %+v; of 500: %+v", few, many)
	assert.Less(t, many.messages, 1.3*few.messages)
	assert.Less(t, many.dials, 1.3*few.dials)
	assert.Less(t, many.allocations, 1.3*few.allocations)
}
