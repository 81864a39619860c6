package command

import (
	"fmt"
	"maps"
	"slices"

	"github.com/rs/zerolog"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/internal/bench"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/results"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/cephx"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath"
	"github.com/asyncmsgr/asyncmsgr/msgr/netconn"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

const defaultName = "client.admin"

func (e *endpoint) newStack(name results.Contender) msgr.Stack {
	if name == results.TCP {
		return tcp.Stack{}
	}
	return rdma.Stack{Provider: e.provider, Device: e.device, Setup: e.setup, Fallback: name == auto, WorkRequestLog: e.wrLog}
}

// newMultipath returns a multipath stack over the named stacks.
func (e *endpoint) newMultipath(names []results.Contender, logger zerolog.Logger) multipath.Stack {
	stack := multipath.Stack{Stacks: map[string]msgr.Stack{}, Default: string(names[0])}
	stack.OnEvent = func(event multipath.Event) {
		line := logger.Info()
		if event.Cause != nil {
			line = logger.Warn().Err(event.Cause)
		}
		line.Stringer("path", event.Path).Msg("path " + string(event.State))
	}
	for _, name := range names {
		stack.Stacks[string(name)] = e.newStack(name)
	}
	return stack
}

// newMessenger returns the messenger that the flags ask for, with no stack yet.
// Without --secure, its frames are in the given mode.
func (e *endpoint) newMessenger(logger zerolog.Logger, mode msgr.Mode) (bench.Messenger, error) {
	m := bench.Messenger{
		Lossless: e.lossless,
		Config: msgr.Config{
			Loops: e.loops, Loop: eventloop.Config{MaxSpin: e.spin},
			NoChecksum: e.noChecksum, Liveness: e.liveness, Logger: logger,
			Insecure: true, // Its payloads are patterns.
		},
	}
	if e.keyring == "" {
		return m, nil
	}
	m.Config.Authorize = func(msgr.Peer) error { return nil } // Any key will do, whatever its caps.
	auth, err := e.newAuth(logger)
	if m.Config.Auth = []msgr.Auth{auth}; !e.secure {
		m.Config.Mode = mode
	}
	return m, err
}

func (e *endpoint) newAuth(logger zerolog.Logger) (*cephx.Auth, error) {
	keys, err := cephx.ReadKeyring(e.keyring)
	if err != nil {
		return nil, err
	}
	names := slices.Sorted(maps.Keys(keys))
	name := e.name
	switch {
	case name != "":
	case slices.Contains(names, defaultName):
		name = defaultName
	case len(names) == 0:
		return nil, fmt.Errorf("%s has no keys", e.keyring)
	default:
		name = names[0]
	}
	followed, err := cephx.FollowKeyring(e.keyring, logger)
	if err != nil {
		return nil, err
	}
	return cephx.New(name, followed)
}

// messengerSystem returns what the flags have run on m's stack. Concurrent says that
// the server's handlers are.
func (e *endpoint) messengerSystem(m bench.Messenger, concurrent bool, replicas []string) bench.System {
	switch {
	case e.work != "":
		return e.services().Services(e.work, replicas, &m)
	case e.netconn:
		config := netconn.Config{Loops: m.Config.Loops, Loop: m.Config.Loop, Logger: m.Config.Logger}
		return bench.NetConn{NoChecksum: e.noChecksum, Stack: m.Stack, Config: config}
	case concurrent:
		return bench.Daemon(m)
	}
	return m
}
