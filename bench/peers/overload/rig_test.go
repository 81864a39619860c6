package overload

import (
	"context"
	"log/slog"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/asyncmsgr/asyncmsgr/internal/testproxy"
)

const (
	kib = 1 << 10
	mib = 1 << 20
	// megabit is a link's rate of 1 Mbit/s, in bytes a second.
	megabit = 1_000_000 / 8

	// tidyLimit is how long to wait for anything to stop, before going on without it.
	tidyLimit = 5 * time.Second
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler)) // Warnings are to be expected here.
	m.Run()
}

// spell and many return what they are given, or under -short far less.
func spell(d time.Duration) time.Duration {
	if testing.Short() {
		return d / 100
	}
	return d
}

func many(n int) int {
	if testing.Short() {
		return min(n, 2)
	}
	return n
}

// row runs a benchmark whose time is no figure, and leaves the next one none of its garbage.
func row(b *testing.B, name string, measure func(b *testing.B)) {
	b.Run(name, func(b *testing.B) {
		b.Cleanup(debug.FreeOSMemory)
		b.ReportMetric(0, "ns/op")
		measure(b)
	})
}

// onBoth has a row for the messenger, and one for grpc-go.
func onBoth(b *testing.B, measure func(b *testing.B, s system)) {
	for _, name := range []string{"msgr", "grpc"} {
		row(b, name, func(b *testing.B) { measure(b, systems[name]) })
	}
}

// tidy calls stop when the benchmark ends, but does not hang with it.
func tidy(b *testing.B, what string, stop func()) {
	b.Cleanup(func() {
		stopped := make(chan struct{})
		go func() {
			defer close(stopped)
			stop()
		}()
		select {
		case <-stopped:
		case <-time.After(tidyLimit):
			b.Logf("%s did not stop in %v", what, tidyLimit)
		}
	})
}

// lasting returns a context that ends after d, or with the benchmark.
func lasting(b *testing.B, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(b.Context(), d)
	b.Cleanup(cancel)
	return ctx
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// A tally counts what has been done.
type tally struct{ atomic.Int64 }

// rate waits for a spell of d, and returns how much the count rose each second.
func (t *tally) rate(d time.Duration) float64 {
	before, began := t.Load(), time.Now()
	time.Sleep(spell(d))
	return float64(t.Load()-before) / time.Since(began).Seconds()
}

// await waits until the count is n, or ctx ends.
func (t *tally) await(ctx context.Context, n int) {
	for t.Load() < int64(n) && sleep(ctx, time.Millisecond) == nil { //nolint:revive // The sleep is the work.
	}
}

// A crew is goroutines that do the same work, and its tally is theirs.
type crew struct {
	tally
	stop context.CancelFunc
}

// startCrew runs work once on each of n goroutines, until it is stopped or the benchmark ends.
func startCrew(b *testing.B, n int, work func(ctx context.Context, done *tally)) *crew {
	ctx, stop := context.WithCancel(b.Context())
	c := &crew{stop: stop}
	var running sync.WaitGroup
	for range n {
		running.Go(func() { work(ctx, &c.tally) })
	}
	tidy(b, "a crew", running.Wait)
	return c
}

// keepCalling has n callers repeat a request, and counts the replies.
func keepCalling(b *testing.B, n int, c conn, r request) *crew {
	return startCrew(b, n, func(ctx context.Context, done *tally) {
		for ctx.Err() == nil {
			if c.call(ctx, r) == nil {
				done.Add(1)
			} else {
				_ = sleep(ctx, 10*time.Millisecond) // A refusal must not make it spin.
			}
		}
	})
}

// reportChange reports a rate before and after some trouble, and the share that is left.
func reportChange(b *testing.B, unit string, before, after float64) {
	b.ReportMetric(before, "before-"+unit)
	b.ReportMetric(after, "after-"+unit)
	b.ReportMetric(after/max(before, 1), "of-before")
}

// An outcome is how one call of an open loop went.
type outcome struct {
	took time.Duration
	err  error
}

type outcomes []outcome

// offer starts calls at an even rate for a spell of d, whether or not earlier ones have ended.
// Otherwise a long stall would count only once. Each has the timeout as its deadline.
func offer(b *testing.B, c conn, r request, rate float64, d, timeout time.Duration) outcomes {
	all := make(outcomes, max(1, int(rate*spell(d).Seconds())))
	var calls sync.WaitGroup
	first := time.Now()
	for i := range all {
		time.Sleep(time.Until(first.Add(time.Duration(float64(i) / rate * float64(time.Second)))))
		calls.Go(func() {
			ctx, cancel := context.WithTimeout(b.Context(), timeout)
			defer cancel()
			began := time.Now()
			all[i].err = c.call(ctx, r)
			all[i].took = time.Since(began)
		})
	}
	calls.Wait()
	return all
}

// sample times a call every 10 ms, for a spell of d.
func sample(b *testing.B, c conn, r request, d time.Duration) outcomes {
	return offer(b, c, r, 100, d, 3*time.Second)
}

func (all outcomes) failed() outcomes {
	return slices.DeleteFunc(slices.Clone(all), func(o outcome) bool { return o.err == nil })
}

// millis returns a quantile of the calls' times, or zero if there are none.
func (all outcomes) millis(q float64) float64 {
	times := make([]float64, max(1, len(all)))
	for i, o := range all {
		times[i] = o.took.Seconds() * 1000
	}
	slices.Sort(times)
	return times[int(q*float64(len(times)-1))]
}

// report gives the times of all the calls, and the share that failed.
func (all outcomes) report(b *testing.B) {
	b.ReportMetric(all.millis(0.5), "p50-ms")
	b.ReportMetric(all.millis(0.99), "p99-ms")
	b.ReportMetric(float64(len(all.failed()))/float64(len(all)), "failed")
}

// slowLink returns a proxy with a rate in bytes a second. It queues 4 MiB beside the kernel's buffers.
func slowLink(b *testing.B, target string, rate int, roundTrip time.Duration) *testproxy.Proxy {
	return testproxy.Start(b, target, testproxy.Config{Rate: rate, Delay: roundTrip / 2})
}

// longLink returns the address of a proxy that only delays, and holds more than any window.
func longLink(b *testing.B, target string, roundTrip time.Duration) string {
	return testproxy.Start(b, target, testproxy.Config{Delay: roundTrip / 2, Queue: 256 * mib}).Addr().String()
}
