//go:build linux && cgo

package ibverbs

import (
	"sync"
	"sync/atomic"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

type provider struct {
	inventory     inventory
	registrations atomic.Uint64
}

func (p *provider) Find(selector verbs.Selector) (verbs.Port, error) {
	w := wish{selector, sync.OnceValue(func() ipoibLink { return ipoibLinkOf(selector.Local) })}
	devices, _ := p.inventory.within(hitLife) // An error is reported below.
	if port, fit := w.choose(devices); fit == exact {
		return port, nil
	}
	devices, err := p.inventory.within(missLife)
	if err != nil {
		return verbs.Port{}, err
	}
	port, fit := w.choose(devices)
	if fit == unfit {
		return port, w.explain(devices)
	}
	return port, nil
}

func (p *provider) Open(name string) (verbs.Device, error) {
	d, err := openDevice(p, name)
	if err != nil {
		p.inventory.outdate()
		return nil, err
	}
	p.inventory.add(d)
	return d, nil
}

func (p *provider) RegistrationsMade() uint64 { return p.registrations.Load() }
