package admin

import (
	"context"
	"errors"
	"syscall"

	"github.com/asyncmsgr/asyncmsgr/msgr/multipath"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/wrlog"
)

var (
	errNoMultipath = numbered{errors.New("this messenger does not use multipath"), syscall.EOPNOTSUPP}
	errNoWRLog     = numbered{errors.New("there is no work request log: it needs an RDMA stack with WorkRequestLog set, and a socket that has used it"), syscall.EOPNOTSUPP}
)

// stackCommands exist on every stack, so that one which does not apply can say why.
func (m subject) stackCommands() []Command {
	path := func(verb, help string, change func(*multipath.Network, string, multipath.Path) error) Command {
		return Command{
			Prefix: "multipath " + verb, Help: help, Args: []Arg{{Name: "peer"}, {Name: "path"}},
			Run: m.onMultipath(func(network *multipath.Network, args Args) error {
				path, err := multipath.ParsePath(args["path"])
				if err != nil {
					return err
				}
				return change(network, args["peer"], path)
			}),
		}
	}
	return []Command{
		{
			Prefix: "multipath show", Help: "list the multipath sockets and their paths",
			Run: m.onMultipath(func(*multipath.Network, Args) error { return nil }),
		},
		{
			Prefix: "multipath policy", Help: "set the policy of one peer, or of all",
			Args: []Arg{{Name: "policy"}, {Name: "peer", Optional: true}}, Run: m.onMultipath(setPolicy),
		},
		path("add", "give a peer another path", (*multipath.Network).AddPath),
		path("remove", "take a path from a peer", (*multipath.Network).RemovePath),
		path("disconnect", "close a path until it is reconnected", (*multipath.Network).DisconnectPath),
		path("reconnect", "dial a path afresh", (*multipath.Network).ReconnectPath),
		{Prefix: "wrlog dump", Help: "show each RDMA device's work request log", Run: m.dumpWRLog},
		{Prefix: "wrlog clear", Help: "empty the work request logs", Run: m.clearWRLog},
	}
}

// onMultipath makes a command that changes something, and shows the result.
func (m subject) onMultipath(change func(*multipath.Network, Args) error) func(context.Context, Args) (any, error) {
	return func(_ context.Context, args Args) (any, error) {
		network, ok := multipath.Find(m.Network())
		if !ok {
			return nil, errNoMultipath
		}
		if err := change(network, args); err != nil {
			return nil, err
		}
		return listed(network.Stats()), nil
	}
}

func setPolicy(network *multipath.Network, args Args) error {
	policy, err := multipath.ParsePolicy(args["policy"])
	if err != nil {
		return err
	}
	return network.SetPolicy(args["peer"], policy)
}

func (m subject) dumpWRLog(context.Context, Args) (any, error) {
	dumps := wrlog.Read(m.Network())
	if len(dumps) == 0 {
		return nil, errNoWRLog
	}
	return dumps, nil
}

func (m subject) clearWRLog(context.Context, Args) (any, error) {
	logs := len(wrlog.Read(m.Network()))
	if logs == 0 {
		return nil, errNoWRLog
	}
	wrlog.Clear(m.Network())
	return map[string]int{"cleared_logs": logs}, nil
}
