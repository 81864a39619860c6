//go:build !linux

package ibverbs

import (
	"fmt"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

var errNotLinux = fmt.Errorf("%w: libibverbs needs Linux", verbs.ErrNoDevice)

// Load fails, for want of Linux.
func Load() (verbs.Provider, error) { return nil, errNotLinux }

// Survey fails, for want of Linux.
func Survey() ([]DeviceInfo, error) { return nil, errNotLinux }

// MemlockLimit reports no limit, since nothing is pinned here.
func MemlockLimit() (bytes uint64, limited bool) { return 0, false }
