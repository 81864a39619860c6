//go:build !linux

package logged

import "errors"

// Other systems have no device whose work could be logged.

func mapMemory(int) ([]byte, error) { return nil, errors.ErrUnsupported }
func unmapMemory([]byte)            {}
