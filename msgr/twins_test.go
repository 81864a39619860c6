package msgr_test

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// A detour takes messages off one of the messenger's fast paths.
type detour struct {
	noBundles bool // the sender encloses each message, so the receiver has no runs
	noRuns    bool // the receiver takes a bundle's messages one by one
	notLent   bool // a fast dispatcher gets messages of its own
	queued    bool
}

// transcript returns all that two messengers see of a seeded exchange.
func transcript(t *testing.T, seed uint64, d detour) (lines []string) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		var dispatcher msgr.Dispatcher = handler(func(ctx context.Context, m *msgr.Message) error {
			if m.Version%3 == 0 {
				m.Retain()
				defer m.Release()
			}
			lines = append(lines, fmt.Sprint(m.Type, m.Version, m.CompatVersion, m.Priority, m.TID, m.IsCall(),
				crc32.ChecksumIEEE(m.Front), crc32.ChecksumIEEE(m.Middle), crc32.ChecksumIEEE(m.Data)))
			switch {
			case m.Type == 0:
				return errors.New("failed")
			case m.Type == 1 || !m.IsCall():
				return nil
			}
			return echo(ctx, m)
		})
		if !d.queued {
			dispatcher = msgr.Fast(dispatcher)
		}
		tracing := func(on bool) func(msgr.Trace) {
			if !on {
				return nil
			}
			return func(msgr.Trace) {}
		}
		server := startOn(t, stack, addrB, msgr.Config{Dispatcher: dispatcher, Trace: tracing(d.noRuns), Pool: newPool(t, chunkpool.Config{Debug: d.notLent})})
		c := startOn(t, stack, "", msgr.Config{Trace: tracing(d.noBundles)}).connect(addrB)
		require.NoError(t, c.Ready(t.Context()))

		r := rand.New(rand.NewPCG(seed, 0))
		segment := func() []byte { return pattern([]int{0, 0, 1, 60, 300, 1024, 20_000}[r.IntN(7)], r.IntN(256)) }
		for range 200 {
			m := &msgr.Message{
				Type: msgr.MessageType(r.IntN(4)), Version: uint16(r.Uint32()), CompatVersion: uint16(r.Uint32()), TID: msgr.TID(r.Uint32()),
				Front: segment(), Data: segment(), Bufs: []chunkpool.Buf{chunkpool.Lend(pattern(r.IntN(2)*100, 1), nil)},
			}
			if r.IntN(10) > 0 {
				require.NoError(t, c.Send(t.Context(), m))
				continue
			}
			reply, err := c.Call(t.Context(), m)
			if lines = append(lines, fmt.Sprint(err)); err == nil {
				lines = append(lines, fmt.Sprint(crc32.ChecksumIEEE(reply.Front), crc32.ChecksumIEEE(reply.Data)))
				reply.Release()
			}
		}
		synctest.Wait()
		stats := server.Stats()
		lines = append(lines, fmt.Sprint(stats.MessagesReceived, stats.BytesReceived, stats.MessagesSent, stats.DispatchErrors, stats.ReceiveQueue))
	})
	return lines
}

func TestEveryFastPathOfAMessageDoesWhatItsSlowTwinDoes(t *testing.T) {
	r := testenv.Rand(t)
	for range 4 {
		seed := r.Uint64()
		want := transcript(t, seed, detour{})
		for _, d := range []detour{{noBundles: true}, {noRuns: true}, {notLent: true}, {queued: true}, {queued: true, noRuns: true}} {
			assert.Equal(t, want, transcript(t, seed, d), "%+v", d)
		}
	}
}
