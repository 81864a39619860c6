package rdma

import (
	"testing"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/shm"
	"github.com/asyncmsgr/asyncmsgr/msgr/stacktest"
)

func TestConformance(t *testing.T) { stacktest.Run(t, Stack{Provider: SHM}) }

func TestConformanceOnAwkwardCards(t *testing.T) {
	for name, c := range map[string]struct {
		Stack
		profile shm.Profile
	}{
		"FewSegments":       {profile: shm.Profile{MaxSegments: 3}},
		"NoInline":          {profile: shm.Profile{NoInline: true, NoReads: true}},
		"NoSRQ":             {profile: shm.Profile{NoSRQ: true, MaxCQDepth: 256}},
		"NoPostsAfterError": {profile: shm.Profile{NoPostsAfterError: true}},
		"IWARP":             {profile: shm.Profile{IWARP: true, NoSRQ: true, NoPostsAfterError: true, MaxSegments: 6}},
		"LittleMemlock":     {Stack{MaxPinned: 2 << 20, ChunkSize: 4 << 10}, shm.Profile{Memlock: 4 << 20}},
		"IWARPAndMemlock":   {Stack{MaxPinned: 2 << 20, ChunkSize: 4 << 10}, shm.Profile{IWARP: true, Memlock: 4 << 20}},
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
