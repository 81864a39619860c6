//go:build linux

package ibverbs

/*
#cgo LDFLAGS: -ldl
#include "shim.h"
*/
import "C"

import (
	"fmt"
	"sync"
	"syscall"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// Load returns the provider, which is also a [verbs.CMProvider]. It succeeds if
// the library loads, even with no device, for one may be added later.
func Load() (verbs.Provider, error) {
	if err := loadIBVerbs(); err != nil {
		return nil, err
	}
	return &provider{}, nil
}

var loadIBVerbs = sync.OnceValue(func() error {
	var text [256]C.char
	if !C.asyncmsgr_load_ibverbs(&text[0], C.size_t(len(text))) {
		return fmt.Errorf("%w: cannot load libibverbs (%s); install rdma-core 32 or later (on Debian, ibverbs-providers)",
			verbs.ErrNoDevice, C.GoString(&text[0]))
	}
	return nil
})

// failure describes a call that returned a null pointer.
func failure(call string, errno error) error {
	if errno == nil {
		return fmt.Errorf("%s failed", call)
	}
	return fmt.Errorf("%s: %w", call, errno)
}

// check makes an error of a call's result. Depending on the call and the driver,
// that is an error number, its negative, or -1 with the number in errno.
func check(call string, result C.int, errno error) error {
	switch result {
	case 0:
		return nil
	case -1:
		return failure(call, errno)
	default:
		return failure(call, syscall.Errno(max(result, -result)))
	}
}

// checkDestroy is check for a call that destroys something. EIO means that the
// device has been removed, and the kernel has destroyed everything already.
func checkDestroy(call string, result C.int, errno error) error {
	if result == C.EIO || result == -1 && errno == syscall.EIO { //nolint:errorlint // cgo gives a bare Errno.
		return nil
	}
	return check(call, result, errno)
}
