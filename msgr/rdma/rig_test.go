package rdma

import (
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/shm"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// rigged is a stack whose card is played by shared memory, or that has none.
type rigged struct {
	Stack
	card verbs.Provider
}

func (r rigged) Open(host msgr.Host) (msgr.Network, error) {
	return open(r.Stack, host, func() (verbs.Provider, error) {
		if r.card == nil {
			return nil, verbs.ErrNoDevice
		}
		return r.card, nil
	}, &shm.Provider{})
}
