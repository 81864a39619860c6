//go:build !linux

package tcp

import "github.com/asyncmsgr/asyncmsgr/msgr"

// openNative is never reached, since every loop is portable here.
func (s Stack) openNative(host msgr.Host) msgr.Network { return s.openPortable(host) }
