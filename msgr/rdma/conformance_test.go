//go:build linux

package rdma

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/msgrtest"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/drivers"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/played"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/shm"
	"github.com/asyncmsgr/asyncmsgr/msgr/stacktest"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

func TestConformance(t *testing.T) { stacktest.Run(t, Stack{Provider: SHM}) }

// private is a stack whose pool no peer may read, as with Config.Auth.
type private struct{ Stack }

func (p private) Open(host msgr.Host) (msgr.Network, error) {
	if err := host.Pool.KeepPrivate(); err != nil {
		return nil, err
	}
	return p.Stack.Open(host)
}

func TestConformanceWithAPrivatePool(t *testing.T) {
	stacktest.Suite{Client: private{onSHM}, Server: onSHM, Small: true}.Run(t)
}

func TestConformanceWithinEachDriversLimits(t *testing.T) {
	seen := map[shm.Profile]bool{} // Some differ only in what the provider hides from the stack.
	for _, driver := range drivers.All {
		profile := played.ProfileOf(driver)
		if seen[profile] {
			continue
		}
		seen[profile] = true
		t.Run(driver.Name, func(t *testing.T) {
			stack, _ := onCard(t, Stack{BulkThreshold: 16 << 10}, profile)
			stacktest.Suite{Client: stack, Small: true}.Run(t)
		})
	}
}

func TestConformanceOnAwkwardCards(t *testing.T) {
	for name, c := range map[string]struct {
		Stack
		profile shm.Profile
	}{
		"SmallLimits":     {profile: shm.Profile{MaxSegments: 3, MaxReads: 1, MaxCQDepth: 256, NoPostsAfterError: true}},
		"NoInline":        {profile: shm.Profile{NoInline: true, NoReads: true}},
		"LittleMemlock":   {Stack{MaxPinned: 2 << 20, ChunkSize: 4 << 10}, shm.Profile{Memlock: 4 << 20}},
		"IWARPAndMemlock": {Stack{MaxPinned: 2 << 20, ChunkSize: 4 << 10}, shm.Profile{IWARP: true, Memlock: 4 << 20}},
	} {
		t.Run(name, func(t *testing.T) {
			c.BulkThreshold = 16 << 10
			stack, _ := onCard(t, c.Stack, c.profile)
			stacktest.Suite{Client: stack, Small: true}.Run(t)
		})
	}
}

func TestConformanceAfterFallingBack(t *testing.T) {
	client, server := rigged{Stack{Provider: Verbs, Fallback: true}, nil}, Stack{Fallback: true}
	stacktest.Suite{Client: client, Server: server, Small: true}.Run(t)
}

func TestASocketThatFallsBackIsABorrowerOnlyIfTheOneBelowIs(t *testing.T) {
	for borrows, below := range map[bool]msgr.Stack{true: tcp.Stack{}, false: msgrtest.NewFaulty(tcp.Stack{}, msgrtest.Plan{})} {
		stack := rigged{Stack{Provider: Verbs, Fallback: true, TCP: below}, nil}
		client, server := newPair(t, stack)
		for _, end := range []*probe{client, server} {
			assert.Equal(t, "tcp", end.describe().Stack)
			_, ok := end.ConnectedSocket.(msgr.Borrower)
			assert.Equal(t, borrows, ok)
		}
	}
}
