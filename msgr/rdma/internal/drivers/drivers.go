// Package drivers says how the drivers of real cards behave, for tests that play
// them: on the mock libibverbs, and on shared memory.
//
// The facts are from the source of Linux 6.12 and of rdma-core. A limit that a
// driver asks its firmware for is a typical one, and marked so. None was
// measured on a card.
package drivers

import (
	"slices"
	"syscall"
)

// A Profile is one driver, on one kind of network.
type Profile struct {
	Name   string
	Fabric Fabric
	Vendor int    // as the device gives it
	Driver string // as sysfs names it

	MaxSegments int // in one send
	MaxInline   int // no query gives it
	MaxDepth    int // of a send or receive queue
	MaxCQDepth  int
	MaxSRQDepth int // as the kernel claims it: see NoSRQInLibrary
	// MaxReadsIn and MaxReadsOut bound the READs in progress on a queue pair:
	// those that it answers, and those that it makes.
	MaxReadsIn, MaxReadsOut int

	// ClaimsWindows is what the device says of type 2 memory windows, and
	// Windows whether it can make one.
	ClaimsWindows, Windows bool
	// ClaimsClock is what the device says of timing its completions, and Clock
	// whether that clock can be read.
	ClaimsClock, Clock bool
	// NoSRQInLibrary means that no shared receive queue can be made, whatever
	// the kernel claims.
	NoSRQInLibrary bool

	// LID is what the port reports, which on Ethernet means nothing.
	LID int
	// GlobalPathsOnly means that an InfiniBand port neither makes nor answers a
	// path that goes by LID alone. No RoCE port does.
	GlobalPathsOnly bool

	// Refusal is the errno of a queue pair that asks for too much, or zero if
	// the driver leaves errno alone.
	Refusal syscall.Errno
	// ClampsDepth means that a queue that is too deep is cut short, and not
	// refused.
	ClampsDepth bool
	// NegativeErrors means that a failed post returns minus its errno.
	NegativeErrors bool
	// NoPostsAfterError means that a failed queue pair refuses requests, where
	// others flush them.
	NoPostsAfterError bool

	// Drained says when a queue pair that uses an SRQ reports that it will take
	// no more from it.
	Drained Drained
	// LosesReadDepth means that rdma_cm shows a listener an outgoing READ depth
	// of zero, and ignores the depth that it accepts with.
	LosesReadDepth bool
}

// A Fabric is a kind of network.
type Fabric int

// The fabrics. On IWARP a send that finds no receive ends the connection, the
// dialler sends first, the target of a READ must allow remote writes, and a
// listener serves one IP version.
const (
	RoCE Fabric = iota
	InfiniBand
	IWARP
)

// Drained says when a driver sends the event "last WQE reached".
type Drained int

// The habits that drivers have.
const (
	DrainedAlways Drained = iota
	// DrainedOnRequest leaves the event out if an error failed the queue pair.
	DrainedOnRequest
	DrainedNever
)

// All has every profile.
var All = []Profile{
	mlx5("mlx5-roce", RoCE, false),
	mlx5("mlx5-infiniband", InfiniBand, false),
	mlx5("mlx5-virtual-function", InfiniBand, true),
	{
		Name: "bnxt_re", Driver: "bnxt_en", Fabric: RoCE, Vendor: 0x14e4,
		MaxSegments: 6, MaxInline: 96, MaxReadsIn: 126, MaxReadsOut: 126,
		MaxDepth: 65_407, MaxCQDepth: 1<<20 - 1, MaxSRQDepth: 65_535, // typical
		ClaimsWindows: true, ClampsDepth: true, NoPostsAfterError: true, Drained: DrainedOnRequest,
	},
	irdma("irdma-roce", RoCE),
	irdma("irdma-iwarp", IWARP),
	{
		Name: "cxgb4", Driver: "cxgb4", Fabric: IWARP, Vendor: 0x1425,
		MaxSegments: 17, MaxInline: 280, MaxReadsIn: 32, MaxReadsOut: 32,
		MaxDepth: 8190, MaxCQDepth: 65_518, MaxSRQDepth: 8190,
		Refusal: syscall.EINVAL, NegativeErrors: true, NoPostsAfterError: true, Drained: DrainedNever,
	},
}

// Named returns one of All, and panics if there is none of that name.
func Named(name string) Profile {
	return All[slices.IndexFunc(All, func(p Profile) bool { return p.Name == name })]
}

// mlx5 is NVIDIA's ConnectX-4 and later. Its firmware gives every limit, so these are
// typical ones.
func mlx5(name string, fabric Fabric, globalPathsOnly bool) Profile {
	p := Profile{
		Name: name, Driver: "mlx5_core", Fabric: fabric, Vendor: 0x02c9, GlobalPathsOnly: globalPathsOnly,
		MaxSegments: 30, MaxInline: 828, MaxReadsIn: 16, MaxReadsOut: 16,
		MaxDepth: 8192, MaxCQDepth: 1<<22 - 1, MaxSRQDepth: 32_767,
		ClaimsWindows: true, Windows: true, ClaimsClock: true, Clock: true, Refusal: syscall.EINVAL,
	}
	if fabric == InfiniBand {
		p.LID = 5
	}
	return p
}

// irdma is Intel's E810. It has type 1 memory windows alone. Only kernels for
// later cards claim shared receive queues, and rdma-core has them from version 64:
// this is such a kernel with an earlier library.
func irdma(name string, fabric Fabric) Profile {
	return Profile{
		Name: name, Driver: "ice", Fabric: fabric, Vendor: 0x8086, LID: 1,
		MaxSegments: 13, MaxInline: 101, MaxReadsIn: 127, MaxReadsOut: 255,
		MaxDepth: 4063, MaxCQDepth: 1<<20 - 2, MaxSRQDepth: 4063, NoSRQInLibrary: true,
		ClaimsClock: true, Refusal: syscall.EINVAL, Drained: DrainedNever, LosesReadDepth: fabric == IWARP,
	}
}
