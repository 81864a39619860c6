// Package testenv has what tests share about their surroundings: missing
// daemons and devices, seeds, leaks, and child processes.
package testenv

import (
	"math/rand/v2"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Patience is how long a test waits for something that should happen at once.
// It is long because the machine may be emulated and busy.
const Patience = 60 * time.Second

// Missing ends a test that lacks a daemon or a device. The test is skipped,
// unless ASYNCMSGR_REQUIRE lists the suite ("ceph", "verbs"), as it does in the
// CI step that provides for that suite.
func Missing(tb testing.TB, suite, what string) {
	tb.Helper()
	if slices.Contains(strings.Split(os.Getenv("ASYNCMSGR_REQUIRE"), ","), suite) {
		tb.Fatalf("the %s suite is required, but %s", suite, what)
	}
	tb.Skipf("skipped: %s", what)
}

// Full reports whether ASYNCMSGR_FULL asks for the tests and sizes that take too
// long for every run.
func Full() bool { return os.Getenv("ASYNCMSGR_FULL") != "" }

// NeedFull skips a test, unless the run is [Full].
func NeedFull(tb testing.TB) {
	tb.Helper()
	if !Full() {
		tb.Skip("skipped: it is slow, and runs with ASYNCMSGR_FULL=1")
	}
}

// Size returns usual, or full if the run is [Full].
func Size(usual, full int) int {
	if Full() {
		return full
	}
	return usual
}

// Rand returns a generator seeded from ASYNCMSGR_SEED, or else at random. A
// test that fails prints the seed.
func Rand(tb testing.TB) *rand.Rand {
	tb.Helper()
	seed := rand.Uint64()
	if text := os.Getenv("ASYNCMSGR_SEED"); text != "" {
		var err error
		seed, err = strconv.ParseUint(text, 10, 64)
		require.NoError(tb, err, "ASYNCMSGR_SEED")
	}
	tb.Cleanup(func() {
		if tb.Failed() {
			tb.Logf("repeat with ASYNCMSGR_SEED=%d", seed)
		}
	})
	return rand.New(rand.NewPCG(seed, 0))
}

// Race reports whether the race detector is on. It makes sync.Pool drop items,
// so allocation counts mean nothing under it.
func Race() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// Portable reports whether every loop is portable, as on a system other than Linux
// or with the build tag asyncmsgr_portable.
func Portable() bool {
	info, ok := debug.ReadBuildInfo()
	return runtime.GOOS != "linux" || ok && slices.ContainsFunc(info.Settings, func(s debug.BuildSetting) bool {
		return s.Key == "-tags" && strings.Contains(s.Value, "asyncmsgr_portable")
	})
}

// watched has as its keys the tests that have called NoLeaks.
var watched sync.Map

// NoLeaks fails the test if it ends with more goroutines or descriptors than it
// has now. Call it first, and not in a parallel test. Further calls do nothing:
// they would take for a leak whatever the test's earlier parts start later.
func NoLeaks(tb testing.TB) {
	tb.Helper()
	if _, again := watched.LoadOrStore(tb, struct{}{}); again {
		return
	}
	time.Sleep(time.Nanosecond) // Go's own poller opens its descriptors at the first timer.
	goroutinesBefore, descriptorsBefore := runtime.NumGoroutine(), descriptors(tb)
	tb.Cleanup(func() {
		watched.Delete(tb)
		// A goroutine that has signalled its end may not quite have exited.
		for deadline := time.Now().Add(Patience / 4); !tb.Failed(); time.Sleep(time.Millisecond) {
			open := descriptors(tb)
			if runtime.NumGoroutine() <= goroutinesBefore && len(open) <= len(descriptorsBefore) {
				return
			}
			if time.Now().After(deadline) {
				stacks := make([]byte, 1<<20)
				tb.Errorf("leak: descriptors %v, were %v; %d goroutines, were %d:\n%s", open, descriptorsBefore,
					runtime.NumGoroutine(), goroutinesBefore, stacks[:runtime.Stack(stacks, true)])
			}
		}
	})
}

// descriptors returns what the process has open, where the system can say.
func descriptors(tb testing.TB) []string {
	if runtime.GOOS != "linux" {
		return nil
	}
	entries, err := os.ReadDir("/proc/self/fd")
	require.NoError(tb, err)
	var targets []string
	for _, entry := range entries {
		if target, err := os.Readlink("/proc/self/fd/" + entry.Name()); err == nil {
			targets = append(targets, target)
		}
	}
	return targets
}

// Receive returns the next value from ch, and fails the test if none comes.
func Receive[T any](tb testing.TB, ch <-chan T) T {
	tb.Helper()
	select {
	case v := <-ch:
		return v
	case <-time.After(Patience):
		require.FailNow(tb, "nothing arrived", "waited %v", Patience)
		panic("unreachable")
	}
}
