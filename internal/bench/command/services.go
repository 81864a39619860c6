package command

import (
	"slices"

	"github.com/spf13/cobra"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/results"
	"github.com/asyncmsgr/asyncmsgr/internal/cli"
)

// notForServices are the flags whose matter a service's stubs and handlers decide.
var notForServices = []string{"dispatch", "buffers", "delay", "verify", "mixed", "all", "lossless"}

// services returns the peer that has the stubs, or nil.
func (e *endpoint) services() *Peer {
	i := slices.IndexFunc(e.peers, func(p Peer) bool { return p.Services != nil })
	if i < 0 {
		return nil
	}
	return &e.peers[i]
}

func (e *endpoint) checkWork(cmd *cobra.Command) error {
	if cmd.Flags().Changed("replica") && e.work != results.Replicated {
		return cli.Usagef("--replica needs --work %s", results.Replicated)
	}
	for _, name := range notForServices {
		if e.work != "" && cmd.Flags().Changed(name) {
			return cli.Usagef("--work takes no --%s", name)
		}
	}
	return nil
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

// messengerSystem returns m, or with --work the stubs on m.
func (e *endpoint) messengerSystem(m bench.Messenger, replicas []string) bench.System {
	if e.work == "" {
		return m
	}
	return e.services().Services(e.work, replicas, &m)
}
