package peers_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/peers"
)

func TestAStragglerOutlivesItsCallerWithItsOwnCopy(t *testing.T) {
	withEveryPolicy(t, 3, func(t *testing.T, c *cluster) {
		late, want := c.daemons[2], bytes.Repeat([]byte{7}, 300*kib)
		late.handle(func(ctx context.Context, m *msgr.Message) error {
			assert.Equal(t, want, m.Data)
			assert.Equal(t, "front1", string(m.Front)+m.Metadata.Get("version"))
			return late.answer(ctx, m)
		})
		late.faulty.Stall()

		pooled, err := c.client.Pool().Get(100 * kib)
		require.NoError(t, err)
		copy(pooled.Bytes(), want)
		memory, into := bytes.Clone(want), make([]byte, 3*len(want))
		request := msgr.Message{
			Front: []byte("front"), Metadata: msgr.Metadata{"version": {"1"}},
			Data: memory[:100*kib], Bufs: []chunkpool.Buf{chunkpool.Lend(memory[200*kib:], nil), pooled},
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		replies, err := c.Quorum(ctx, c.ids, 2, func(i int) *msgr.Message {
			request.Into = chunkpool.Lend(into[i*len(want):][:len(want)], nil)
			return &request
		})
		cancel()
		require.NoError(t, err)
		assert.Nil(t, replies[2])
		assert.Same(t, &into[len(want)], &replies[1].Data[0])
		assert.Equal(t, want, replies[1].Data)
		assert.Equal(t, 1, c.stats(late).Stragglers)

		pooled.Release()
		clear(memory)
		clear(into)
		clear(request.Front)
		request.Metadata["version"][0] = "2"
		time.Sleep(5 * time.Second)
		late.faulty.Resume()
		assert.Empty(t, c.takeMissed())
		assert.Equal(t, int64(1), late.served.Load())
		assert.Zero(t, c.stats(late).StragglerBytes)
		assert.Equal(t, len(into), bytes.Count(into, []byte{0}))
	})
}

func TestEachWayToMissAWriteIsReported(t *testing.T) {
	simulate(t, 5, lossy, func(t *testing.T, c *cluster) {
		c.daemons[0].kill()
		c.daemons[1].take(0)
		c.daemons[1].fail(msgr.CodeDataLoss)
		c.daemons[2].take(time.Second)
		c.daemons[2].fail(msgr.CodeInternal)
		c.daemons[3].take(hung)
		for range 3 { // By the last, the dead one is not even dialled.
			_, err := c.Quorum(t.Context(), c.ids, 1, same([]byte("chunk")))
			require.NoError(t, err)
		}
		began := time.Now()
		causes := map[string]error{"osd.0": msgr.ErrNotRun, "osd.1": msgr.CodeDataLoss, "osd.2": msgr.CodeInternal, "osd.3": peers.ErrDropped}
		missed := c.takeMissed()
		assert.Equal(t, 30*time.Second, time.Since(began))
		assert.Len(t, missed, 12)
		for _, m := range missed {
			assert.ErrorIs(t, m.Err, causes[m.ID])
			assert.Equal(t, "chunk", string(m.Request.Data))
		}
		assert.Equal(t, uint64(3), c.stats(c.daemons[3]).Dropped)
		assert.Equal(t, uint64(3), c.stats(c.daemons[0]).Missed)
	})
}

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestAReplicaThatFreezesForAMinuteCostsNoRateAndBoundedMemory(t *testing.T) {
	for _, p := range everyPolicy[:2] {
		t.Run(p.client.String(), func(t *testing.T) {
			simulate(t, 3, p, func(t *testing.T, c *cluster) {
				const bound, writes = 4 * mib, 300
				var stored, reported [writes]atomic.Int32
				frozen := c.daemons[0]
				for _, d := range c.daemons {
					d.handle(func(ctx context.Context, m *msgr.Message) error {
						if d == frozen {
							stored[binary.BigEndian.Uint32(m.Data)].Add(1)
						}
						return m.Reply(ctx, &msgr.Message{})
					})
				}
				c.allTake(250 * ms)
				c.configure(peers.Config{StragglerBytes: bound, OnMissed: func(m peers.Missed) {
					assert.Equal(t, frozen.id, m.ID)
					reported[binary.BigEndian.Uint32(m.Request.Data)].Add(1)
				}})
				time.AfterFunc(5*time.Second, frozen.faulty.Stall)
				time.AfterFunc(65*time.Second, frozen.faulty.Resume)

				data, heap, began := make([]byte, 64*kib), liveHeap(), time.Now()
				for serial := range uint32(writes) {
					binary.BigEndian.PutUint32(data, serial)
					_, err := c.Quorum(within(t, time.Second), c.ids, 2, same(data))
					require.NoError(t, err)
					require.LessOrEqual(t, c.stats(frozen).StragglerBytes, bound)
					if serial%100 == 50 {
						assert.Less(t, liveHeap()-heap, 2*bound)
					}
				}
				assert.Equal(t, writes*250*ms, time.Since(began))
				require.NoError(t, c.Wait(patient(t)))
				for serial := range writes {
					ran, told := stored[serial].Load(), reported[serial].Load()
					assert.True(t, ran <= 1 && told <= 1 && ran+told > 0, "write %d ran %d times, and was reported %d", serial, ran, told)
				}
				assert.Zero(t, reported[writes-1].Load(), "it is back")
			})
		})
	}
}

func TestManyFrozenPeersLeaveRoomForAHealthyOnesStragglers(t *testing.T) {
	simulate(t, 22, lossy, func(t *testing.T, c *cluster) {
		c.configure(peers.Config{StragglerBytes: mib})
		c.allTake(hung)
		c.daemons[0].take(ms)
		c.daemons[1].take(5 * ms)
		for range 100 {
			_, err := c.Quorum(t.Context(), c.ids, 1, same(nil))
			require.NoError(t, err)
		}
		held := 0
		for _, p := range c.Stats() {
			held += p.StragglerBytes
		}
		assert.InDelta(t, 7.5*mib, held, 0.5*mib)
		assert.Zero(t, c.stats(c.daemons[1]).Missed)
	})
}

func TestABurstOverTheBoundCostsAHealthyReplicaNoWrite(t *testing.T) {
	simulate(t, 3, lossy, func(t *testing.T, c *cluster) {
		c.configure(peers.Config{StragglerBytes: 100 * kib})
		c.allTake(10 * ms)
		c.daemons[0].take(13 * ms)
		c.mustRun((*cluster).quorum, 50, 3)
		assert.Empty(t, c.takeMissed())
	})
}

func TestReportsThatAreNotTakenHoldBackWrites(t *testing.T) {
	simulate(t, 2, lossy, func(t *testing.T, c *cluster) {
		reports := make(chan peers.Missed)
		c.configure(peers.Config{StragglerBytes: 100 * kib, OnMissed: func(m peers.Missed) { reports <- m }})
		c.daemons[0].kill()
		var err error
		written := -1
		for ; err == nil; written++ {
			require.Less(t, written, 10)
			_, err = c.Quorum(within(t, time.Second), c.ids, 1, same(nil))
		}
		assert.ErrorContains(t, err, "waiting for Config.OnMissed")
		assert.ErrorIs(t, err, msgr.ErrNotRun)
		for range written {
			testenv.Receive(t, reports)
		}
		assert.NoError(t, c.Wait(patient(t)))
	})
}

func TestAMissedWriteIsLoggedIfNobodyListens(t *testing.T) {
	simulate(t, 2, lossy, func(t *testing.T, c *cluster) {
		var log testenv.Log
		client, err := msgr.New(c.stack, msgr.Config{Logger: zerolog.New(&log)})
		require.NoError(t, err)
		set := peers.New(client, peers.Config{})
		set.Update(membersOf(c.daemons...))
		c.daemons[0].take(hung)
		_, err = set.Quorum(t.Context(), c.ids, 1, same(nil))
		require.NoError(t, errors.Join(err, client.Close(), set.Wait(within(t, time.Second))))
		assert.Regexp(t, `"peer":"osd.0".*set peers.Config.OnMissed`, log.String())
	})
}
