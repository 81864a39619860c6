//go:build !linux

package tcp

import "github.com/asyncmsgr/asyncmsgr/msgr"

// checkBuffers leaves it to each socket, whose options fail here if they ask too much.
func (Stack) checkBuffers() error { return nil }

// openNative is never reached, since every loop is portable here.
func (s Stack) openNative(host msgr.Host) msgr.Network { return s.openPortable(host) }
