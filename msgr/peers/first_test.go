package peers_test

import (
	"bytes"
	"cmp"
	"context"
	"io/fs"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/msgrtest"
	"github.com/asyncmsgr/asyncmsgr/msgr/peers"
)

func TestFirstAsksOnlyKAndCancelsTheLosers(t *testing.T) {
	simulate(t, 6, lossy, func(t *testing.T, c *cluster) {
		read := func() (asked []int) {
			replies, err := c.First(patient(t), c.ids, 4, func(i int) *msgr.Message {
				assert.NotContains(t, asked, i)
				asked = append(asked, i)
				return &msgr.Message{Data: []byte{byte(i)}}
			})
			require.NoError(t, err)
			require.Equal(t, 4, count(replies))
			for i, reply := range replies {
				if reply != nil {
					assert.Equal(t, c.ids[i], string(reply.Front))
					assert.Equal(t, []byte{byte(i)}, reply.Data)
				}
			}
			return asked
		}
		for range 20 {
			assert.Len(t, read(), 4)
		}

		c.daemons[0].take(hung)
		c.daemons[1].take(hung)
		began := time.Now()
		for range 10 {
			read()
		}
		assert.Less(t, time.Since(began), 50*ms)
		synctest.Wait()
		for _, d := range c.daemons[:2] {
			assert.Positive(t, d.cancelled.Load())
			assert.Zero(t, d.messenger.Stats().Serving)
			assert.Zero(t, c.stats(d).Errors, "a loser has not failed")
		}
	})
}

func TestFirstFindsTheOnePeerThatHasIt(t *testing.T) {
	simulate(t, 6, lossy, func(t *testing.T, c *cluster) {
		for i := range 120 {
			for _, d := range c.daemons {
				d.fail(fs.ErrNotExist)
			}
			has := c.daemons[i%6]
			has.handle(has.answer)
			require.NoError(t, c.first(patient(t)))
		}
	})
}

func TestHedgeTakesAHandlersErrorForTheAnswer(t *testing.T) {
	simulate(t, 3, lossy, func(t *testing.T, c *cluster) {
		for _, d := range c.daemons {
			d.fail(fs.ErrNotExist)
		}
		assert.ErrorIs(t, c.hedge(patient(t)), fs.ErrNotExist)
		assert.Equal(t, 1, c.requests())
	})
}

func TestEachTypeOfReadHasItsOwnDelay(t *testing.T) {
	simulate(t, 3, lossy, func(t *testing.T, c *cluster) {
		for _, d := range c.daemons {
			d.handle(func(ctx context.Context, m *msgr.Message) error {
				time.Sleep(time.Duration(m.Type) * 20 * ms)
				return d.answer(ctx, m)
			})
		}
		for i := range 500 {
			request := &msgr.Message{Type: msgr.MessageType(i % 50 / 49)}
			_, err := c.First(patient(t), c.ids, 1, func(int) *msgr.Message { return request })
			require.NoError(t, err)
		}
		for _, d := range c.daemons {
			assert.Zero(t, c.stats(d).Hedges)
		}
	})
}

// Each reply is slow on its way, so the hedge's arrives while the first is still landing.
func TestHedgesMayShareAnInto(t *testing.T) {
	simulate(t, 2, lossy, func(t *testing.T, c *cluster) {
		for i, d := range c.daemons {
			d.handle(func(ctx context.Context, m *msgr.Message) error {
				return m.Reply(ctx, &msgr.Message{Front: []byte{byte(i)}, Data: bytes.Repeat([]byte{byte(i)}, mib)})
			})
		}
		c.client = start(t, msgrtest.NewFaulty(c.stack, msgrtest.Plan{Seed: 1, StallEvery: 2 * mib, StallFor: time.Second}), msgr.Config{})
		buf := make([]byte, mib)
		read := func(into []byte) ([]*msgr.Message, error) {
			c.configure(peers.Config{})
			request := &msgr.Message{Into: chunkpool.Lend(into, nil)}
			return c.First(patient(t), c.ids, 1, func(int) *msgr.Message { return request })
		}
		var hedges uint64
		for range 20 {
			replies, err := read(buf)
			require.NoError(t, err)
			reply := cmp.Or(replies...)
			assert.Same(t, &buf[0], &reply.Data[0])
			require.Equal(t, mib, bytes.Count(buf, reply.Front))
			hedges += c.Stats()[0].Hedges + c.Stats()[1].Hedges
		}
		assert.Positive(t, hedges)
		_, err := read(buf[:kib])
		assert.ErrorIs(t, err, msgr.ErrTooLarge)
	})
}

func TestAStreamGoesPastAPeerThatRefusesIt(t *testing.T) {
	simulate(t, 2, lossy, func(t *testing.T, c *cluster) {
		c.daemons[0].addr = listen(t, start(t, c.stack, msgr.Config{}), "127.0.0.1:7000") // It has no handler.
		c.Update(membersOf(c.daemons...))
		c.daemons[1].handle(func(_ context.Context, m *msgr.Message) error {
			_, err := m.Stream().WriteTo(m.Stream())
			return err
		})
		for range 20 {
			stream, err := c.OpenStream(patient(t), c.ids, &msgr.Message{})
			require.NoError(t, err)
			require.NoError(t, stream.Send(&msgr.Message{Data: []byte("shard")}))
			echo, err := stream.Receive()
			require.NoError(t, err)
			assert.Equal(t, "shard", string(echo.Data))
			_, err = stream.Finish()
			require.NoError(t, err)
		}
		assert.Positive(t, c.stats(c.daemons[0]).Errors)
	})
}
