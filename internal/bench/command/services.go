package command

import (
	"slices"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/results"
	"github.com/asyncmsgr/asyncmsgr/internal/cli"
)

// services returns the peer that has the stubs, or nil.
func (e *endpoint) services() *Peer {
	i := slices.IndexFunc(e.peers, func(p Peer) bool { return p.Services != nil })
	if i < 0 {
		return nil
	}
	return &e.peers[i]
}

// rivalSystem returns a rival, or with --work the stubs on its transport.
func (e *endpoint) rivalSystem(name results.Contender, replicas []string) (bench.System, error) {
	switch {
	case e.work == "":
		return e.rival(name), nil
	case string(name) != e.services().Name:
		return nil, cli.Usagef("--work runs on the messenger and on %s, not on %s", e.services().Name, name)
	}
	return e.services().Services(e.work, replicas, nil), nil
}
