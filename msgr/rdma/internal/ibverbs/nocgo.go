//go:build linux && !cgo

package ibverbs

import (
	"fmt"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

var errNoCgo = fmt.Errorf("%w: this program was built without cgo, and cannot load libibverbs; build it with CGO_ENABLED=1", verbs.ErrNoDevice)

// Load fails, for want of cgo.
func Load() (verbs.Provider, error) { return nil, errNoCgo }

// Survey fails, for want of cgo.
func Survey() ([]DeviceInfo, error) { return nil, errNoCgo }
