//go:build !linux

package suite

import (
	"errors"
	"syscall"
)

func diesWithItsThread() *syscall.SysProcAttr { return nil }
func pinThread(int) error                     { return errors.New("pinning to a processor needs Linux") }
