package command

import (
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/results"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/suite"
	"github.com/asyncmsgr/asyncmsgr/internal/cli"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

type serving struct {
	endpoint
	listen, replicas []string
	delay            time.Duration
	multipath, all   bool

	servers map[suite.Server]bench.Server
}

func newServe(peers []Peer) *cobra.Command {
	s := &serving{endpoint: endpoint{peers: peers}, servers: map[suite.Server]bench.Server{}}
	cmd := &cobra.Command{
		Use:   "serve --listen HOST:PORT",
		Short: "Answer requests",
		Long: `Serve answers requests until SIGINT or SIGTERM. When it is ready it prints
"listening on HOST:PORT" for each --listen. Port 0 picks a free one.`,
		Example: `  msgrbench serve --listen :7000 --stack rdma
  msgrbench serve --multipath --listen tcp://10.0.0.2:7000 --listen rdma://10.0.1.2:7001
  msgrbench serve --all --listen :7000`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			places, err := s.places(cmd)
			if err != nil {
				return err
			}
			if s.garbage {
				makeGarbage(cmd.Context())
			}
			return s.profiles.during(func() error {
				err := s.serve(cmd, places)
				for _, server := range s.servers {
					err = errors.Join(err, server.Close())
				}
				return err
			})
		},
	}
	s.addFlags(cmd, bench.Concurrent)
	flags := cmd.Flags()
	flags.Lookup("dispatch").Usage = "on the loop; off it; call is as fast; concurrent is for run's --load and --stream"
	flags.StringArrayVar(&s.listen, "listen", nil, "the `[stack://]host:port` to serve on; repeat it for more")
	flags.DurationVar(&s.delay, "delay", 0, "take this long for each request, off the loop")
	flags.BoolVar(&s.multipath, "multipath", false, "serve multipath clients as well")
	flags.BoolVar(&s.all, "all", false, "serve \"compare --connect\": every system, on the ports that follow --listen's")
	if s.services() != nil {
		flags.StringArrayVar(&s.replicas, "replica", nil, "with --work replicated, pass each write on to this `host:port`; repeat it for more")
	}
	return cmd
}

// places checks the flags, and returns where to listen.
func (s *serving) places(cmd *cobra.Command) ([]place, error) {
	if err := s.check(cmd); err != nil {
		return nil, err
	}
	switch {
	case len(s.listen) == 0:
		return nil, cli.Usagef("say where to serve, as in --listen 127.0.0.1:7000")
	case s.all && len(s.listen) > 1:
		return nil, cli.Usagef("--all takes one --listen")
	case s.delay < 0:
		return nil, cli.Usagef("--delay must not be negative")
	case s.delay != 0 && s.dispatch == bench.Concurrent:
		return nil, cli.Usagef("--dispatch concurrent takes no --delay: each load has its own")
	case len(s.replicas) > 0 && s.work != results.Replicated:
		return nil, cli.Usagef("--replica needs --work %s", results.Replicated)
	}
	var places []place
	for _, text := range s.listen {
		p, err := s.parsePlace("listen", text)
		if err != nil {
			return nil, err
		}
		places = append(places, p)
	}
	return places, nil
}

func (s *serving) serve(cmd *cobra.Command, places []place) error {
	if s.all {
		return s.serveAll(cmd, places[0].addr)
	}
	s.sayProvider(cmd, stacksOf(places)...)
	addrs, err := s.listenOn(cmd, places, s.dispatch, true)
	if err != nil {
		return err
	}
	for _, addr := range addrs {
		fmt.Fprintln(cmd.OutOrStdout(), "listening on", addr)
	}
	<-cmd.Context().Done()
	return nil
}

func stacksOf(places []place) (used []results.Contender) {
	for _, p := range places {
		if p.isMessenger() && !slices.Contains(used, p.contender) {
			used = append(used, p.contender)
		}
	}
	return used
}

// listenOn starts servers that dispatch in one way. Only one call's can be observed.
func (s *serving) listenOn(cmd *cobra.Command, places []place, dispatch bench.Dispatch, observed bool) ([]netip.AddrPort, error) {
	used := stacksOf(places)
	// Each stack gets a messenger of its own, unless they must be seen as one.
	joined := s.multipath || observed && len(used) > 1 && (s.adminSocket != "" || s.metrics != "")
	var addrs []netip.AddrPort
	for _, p := range places {
		key, addr, stack := suite.Server{Contender: p.contender, Dispatch: dispatch}, p.addr, s.newStack(p.contender)
		if joined && p.isMessenger() {
			key.Contender, addr, stack = results.Messenger, string(p.contender)+"://"+p.addr, s.newMultipath(used, s.logger(cmd))
		}
		if s.servers[key] == nil {
			system, err := s.newSystem(cmd, p, stack, dispatch, observed)
			if err != nil {
				return nil, err
			}
			server, err := system.NewServer()
			if err != nil {
				return nil, err
			}
			s.servers[key] = server
		}
		bound, err := s.servers[key].Listen(addr)
		if err != nil {
			return nil, err
		}
		addrs = append(addrs, bound)
	}
	return addrs, nil
}

func (s *serving) newSystem(cmd *cobra.Command, p place, stack msgr.Stack, dispatch bench.Dispatch, observed bool) (bench.System, error) {
	if !p.isMessenger() {
		return s.rivalSystem(p.contender, s.replicas)
	}
	m, err := s.newMessenger(s.logger(cmd), msgr.ModePreferSecure)
	m.Stack, m.Queued, m.Delay = stack, dispatch == bench.Queued, s.delay
	if observed {
		m.Attach = func(m *msgr.Messenger) (func() error, error) { return s.observe(m, cmd.ErrOrStderr()) }
	}
	return s.messengerSystem(m, dispatch == bench.Concurrent, s.replicas), err
}

// serveAll serves a directory at addr, and on the ports after it each system, and
// then each stack with each other way to dispatch.
func (s *serving) serveAll(cmd *cobra.Command, addr string) error {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	defer listener.Close()

	s.sayProvider(cmd, results.RDMA)
	host, portText, _ := net.SplitHostPort(addr)
	port, _ := strconv.Atoi(portText)
	directory := suite.Directory{
		Format: bench.Format, Machine: results.ThisMachine(), Options: s.options().OfServer(), Servers: map[uint16]suite.Server{},
	}
	for _, dispatch := range []bench.Dispatch{bench.Fast, bench.Queued, bench.Concurrent} {
		contenders := results.Stacks
		if dispatch == bench.Fast {
			contenders = slices.Concat(contenders, s.rivals())
		}
		var places []place
		for _, contender := range contenders {
			if port != 0 {
				port++
			}
			places = append(places, place{contender, net.JoinHostPort(host, strconv.Itoa(port))})
		}
		if port > math.MaxUint16 {
			return cli.Usagef("--all needs more ports than there are after %s", portText)
		}
		addrs, err := s.listenOn(cmd, places, dispatch, dispatch == bench.Fast)
		if err != nil {
			return err
		}
		for i, p := range places {
			directory.Servers[addrs[i].Port()] = suite.Server{Contender: p.contender, Dispatch: dispatch}
			fmt.Fprintf(cmd.ErrOrStderr(), "%s (%s) is on %v\n", p.contender, dispatch, addrs[i])
		}
	}
	fmt.Fprintln(cmd.OutOrStdout(), "listening on", listener.Addr())

	stop := serveHTTP(listener, directory)
	<-cmd.Context().Done()
	return stop()
}
