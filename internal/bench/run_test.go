package bench

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
)

const noWarmup = -1

func TestVerifyFindsEachFault(t *testing.T) {
	const count = 100
	for name, test := range map[string]struct {
		wire *wire
		want Faults
	}{
		"none":                {&wire{}, Faults{}},
		"lost request":        {&wire{requests: at(40, drop)}, Faults{Lost: 1}},
		"lost first request":  {&wire{requests: at(0, drop)}, Faults{Lost: 1}},
		"lost last request":   {&wire{requests: at(count-1, drop)}, Faults{Lost: 1}},
		"lost reply":          {&wire{replies: at(40, drop)}, Faults{Lost: 1}},
		"duplicated request":  {&wire{requests: at(40, repeat)}, Faults{Duplicated: 1}},
		"duplicated last":     {&wire{requests: at(count-1, repeat)}, Faults{Duplicated: 1}},
		"duplicated reply":    {&wire{replies: at(40, repeat)}, Faults{Duplicated: 1}},
		"reordered requests":  {&wire{requests: swap(40)}, Faults{Reordered: 1}},
		"reordered replies":   {&wire{replies: swap(count - 2)}, Faults{Reordered: 1}},
		"reordered and back":  {&wire{requests: swap(40), replies: swapBack(40)}, Faults{Reordered: 1}},
		"first byte flipped":  {&wire{requests: at(40, change(func(p *packet) { p.payload[0] ^= 1 }))}, Faults{Corrupt: 1}},
		"last byte flipped":   {&wire{requests: at(40, change(func(p *packet) { p.payload[98] ^= 0x80 }))}, Faults{Corrupt: 1}},
		"payload cut short":   {&wire{requests: at(40, change(func(p *packet) { p.payload = p.payload[:96] }))}, Faults{Corrupt: 1}},
		"payload missing":     {&wire{requests: at(40, change(func(p *packet) { p.payload = nil }))}, Faults{Corrupt: 1}},
		"another's payload":   {&wire{requests: at(40, change(func(p *packet) { fillPattern(p.payload, p.tag+1) }))}, Faults{Corrupt: 1}},
		"reply to no request": {&wire{replies: at(40, change(func(p *packet) { p.tag ^= 1 << 30 }))}, Faults{Corrupt: 1, Lost: 1}},
	} {
		for _, rate := range []int{0, 1_000_000} {
			t.Run(fmt.Sprintf("%s/rate=%d", name, rate), func(t *testing.T) {
				system := &wire{requests: test.wire.requests, replies: test.wire.replies}
				result, err := Run(t.Context(), system, "", Workload{Size: 99, Window: 8, Count: count, Rate: rate, Warmup: noWarmup, Verify: true})
				if test.want == (Faults{}) {
					require.NoError(t, err)
				} else {
					require.ErrorIs(t, err, ErrFaults)
				}
				assert.Equal(t, &test.want, result.Faults)
				assert.Equal(t, count-test.want.Lost, result.Messages)
			})
		}
	}
}

// swapBack undoes swap(n), so that only the server sees the fault.
func swapBack(n uint64) mangler {
	var held packet
	return func(p packet) []packet {
		switch p.tag.sequence() {
		case n + 1:
			held = p
			return nil
		case n:
			return []packet{p, held}
		}
		return []packet{p}
	}
}

func TestUnverifiedRunStillFailsOnDisorder(t *testing.T) {
	result, err := Run(t.Context(), &wire{replies: swap(5)}, "", Workload{Window: 4, Count: 10, Warmup: noWarmup})
	require.ErrorIs(t, err, ErrFaults)
	assert.Nil(t, result.Faults)
}

func TestLossThatEmptiesTheWindowTimesOut(t *testing.T) {
	result, err := Run(t.Context(), &wire{requests: at(0, drop)}, "",
		Workload{Count: 10, Warmup: noWarmup, Verify: true, Timeout: time.Second})
	require.ErrorContains(t, err, "no reply for 1s")
	assert.Equal(t, &Faults{Lost: 1}, result.Faults)
}

func TestCountIsTheTotalOfAllConns(t *testing.T) {
	testenv.NoLeaks(t)
	for _, w := range []Workload{
		{Count: 1},
		{Count: 2, Conns: 5},
		{Count: 1001, Conns: 3, Window: 7},
		{Count: 1001, Conns: 3, Window: 7, Dispatch: Call},
		{Count: 101, Conns: 3, Rate: 100_000},
		{Count: 101, Window: 3, Rate: 100_000, Dispatch: Call},
	} {
		w.Size, w.Warmup, w.Verify = 10, time.Millisecond, true
		result, err := Run(t.Context(), &wire{}, "", w)
		require.NoError(t, err, "%+v", w)
		assert.Equal(t, w.Count, result.Messages, "%+v", w)
		assert.InEpsilon(t, float64(w.Count)*10/result.Seconds, result.BytesPerSec, 0.01)
	}
}

func TestMixedSizesCountTheirOwnBytes(t *testing.T) {
	var bytes, small, large int
	system := &wire{requests: change(func(p *packet) {
		bytes += len(p.payload)
		if len(p.payload) < 16 {
			small++
		} else if len(p.payload) > 2048 {
			large++
		}
	})}
	result, err := Run(t.Context(), system, "", Workload{Size: 4 * KiB, Mixed: true, Count: 1000, Warmup: noWarmup, Verify: true})
	require.NoError(t, err)
	assert.InDelta(t, bytes, result.BytesPerSec*result.Seconds, 1)
	assert.Greater(t, small, 100)
	assert.Greater(t, large, 10)
}

// A closed loop would see one slow request here. In an open loop, every request
// that fell due during the stall has waited.
func TestOpenLoopChargesAStallToAllThatWaited(t *testing.T) {
	const stall = 200 * time.Millisecond
	system := &wire{requests: at(0, change(func(*packet) { time.Sleep(stall) }))}
	result, err := Run(t.Context(), system, "", Workload{Window: 1, Rate: 1000, Count: 100, Warmup: noWarmup})
	require.NoError(t, err)
	assert.GreaterOrEqual(t, result.P50, micros(stall/2))
}

func TestCancellingGivesTheFiguresSoFar(t *testing.T) {
	testenv.NoLeaks(t)
	ctx, cancel := context.WithCancel(t.Context())
	system := &wire{requests: at(500, change(func(*packet) { cancel() }))}
	result, err := Run(ctx, system, "", Workload{Window: 8, Duration: time.Hour, Warmup: noWarmup, Verify: true})
	require.ErrorIs(t, err, context.Canceled)
	assert.GreaterOrEqual(t, result.Messages, int64(500))
	assert.Equal(t, &Faults{}, result.Faults, "what we abandon is not lost")
}

func TestValidate(t *testing.T) {
	for want, w := range map[string]Workload{
		"size -1":          {Size: -1},
		"window 200000":    {Window: 200_000},
		"conns -2":         {Conns: -2},
		`dispatch "slow"`:  {Dispatch: "slow"},
		"65536 callers":    {Dispatch: Call, Conns: 300, Window: 300},
		"not both":         {Count: 1, Duration: 1},
		"duration 169h":    {Duration: 169 * time.Hour},
		"a load is calls":  {Size: 64, Load: Load{Reply: 8}},
		"no count or rate": {Idle: true, Rate: 1},
	} {
		assert.ErrorContains(t, w.Validate(), want)
	}
	assert.NoError(t, Workload{}.Validate())
}

// steadyFlow returns a flow in mid-phase, and a function that moves it on by one
// request.
func steadyFlow(window int, stride uint64) (step func()) {
	f := newFlow(&run{Workload: Workload{Size: 64}, payload: make([]byte, 64)}, 0, window)
	f.begin(order{deadline: 1 << 62, count: maxSequence, stride: stride})
	var responder Responder
	return func() {
		for tag, ok := f.Next(); ok; tag, ok = f.Next() {
			f.Payload(tag)
		}
		f.Answered(responder.Answer(Tag(f.seen.next), nil))
	}
}

func TestHarnessAllocatesNothing(t *testing.T) {
	assert.Zero(t, testing.AllocsPerRun(10_000, steadyFlow(64, 1)))
}

// BenchmarkHarness gives what the harness adds to each request.
func BenchmarkHarness(b *testing.B) {
	for name, step := range map[string]func(){"timed": steadyFlow(1, 1), "sampled": steadyFlow(64, sampledStride)} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				step()
			}
		})
	}
}
