//go:build linux

package ibverbs

/*
#cgo LDFLAGS: -ldl
#include "shim.h"
*/
import "C"

import (
	"errors"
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

var library struct {
	sync.Mutex
	loaded bool
}

// loadIBVerbs tries again after a failure, whose cause may have passed.
func loadIBVerbs() error {
	library.Lock()
	defer library.Unlock()
	var text [256]C.char
	library.loaded = library.loaded || bool(C.asyncmsgr_load_ibverbs(&text[0], C.size_t(len(text))))
	if library.loaded {
		return nil
	}
	return noDevice(fmt.Sprintf("cannot load libibverbs (%s); install rdma-core 32 or later (on Debian, ibverbs-providers)", C.GoString(&text[0])))
}

// noDevice returns the error for a library that finds nothing. That is also what it
// finds when it can open no file, and then the advice would mislead.
func noDevice(advice string) error {
	fd, err := syscall.Open("/", syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	if err == nil {
		_ = syscall.Close(fd)
	} else if errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) {
		return fmt.Errorf("%w: %w; raise the limit on descriptors (ulimit -n)", verbs.ErrNoDevice, err)
	}
	return fmt.Errorf("%w: %s", verbs.ErrNoDevice, advice)
}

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
