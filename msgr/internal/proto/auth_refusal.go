package proto

import (
	"cmp"
	"fmt"
	"slices"
	"syscall"

	"github.com/asyncmsgr/asyncmsgr/internal/errno"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// This file is how one end tells the other that it will not have it.

// badMethod returns the frame that refuses a peer, and lists what we would take.
func (c *Config) badMethod(method wire.AuthMethod, told syscall.Errno) *wire.AuthBadMethod {
	f := &wire.AuthBadMethod{Method: method, Result: -int32(errno.ToWire(told))}
	for _, m := range c.Methods {
		f.Methods = append(f.Methods, m.ID)
		for _, mode := range m.Modes {
			if !slices.Contains(f.Modes, mode) {
				f.Modes = append(f.Modes, mode)
			}
		}
	}
	return f
}

func refusedBy(f *wire.AuthBadMethod) error {
	told := errno.Wire(-f.Result).Local()
	if told == syscall.EIO { // It says nothing of our credentials, and so is no ErrAuth.
		return fmt.Errorf("the server failed, and could not authenticate itself; its log says why: %w", told)
	}
	return fmt.Errorf("%w: the peer refused our credentials: %w", ErrAuth, authRefusal{told})
}

// An authRefusal words a peer's errno for what it means in a handshake.
type authRefusal struct{ errno syscall.Errno }

var refusalTexts = map[syscall.Errno]string{
	syscall.EACCES:    "our key or name is not valid there",
	syscall.ENOENT:    "it does not know our name",
	syscall.EPERM:     "we are not authorized",
	syscall.EALREADY:  "it takes our handshake for a replay",
	errno.KeyExpired:  "our certificate is out of date",
	errno.KeyRejected: "it does not trust our certificate, whose chain may lack an intermediate, or be for another authority, name or use",
}

func (r authRefusal) Error() string { return cmp.Or(refusalTexts[r.errno], r.errno.Error()) }
func (r authRefusal) Unwrap() error { return r.errno }
