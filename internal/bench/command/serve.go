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

	// servers has one for each rival, and one for the messenger.
	servers map[results.Contender]bench.Server
}

func newServe(peers []Peer) *cobra.Command {
	s := &serving{endpoint: endpoint{peers: peers}, servers: map[results.Contender]bench.Server{}}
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
	s.addFlags(cmd)
	flags := cmd.Flags()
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
	addrs, err := s.listenOn(cmd, places)
	if err != nil {
		return err
	}
	for _, addr := range addrs {
		fmt.Fprintln(cmd.OutOrStdout(), "listening on", addr)
	}
	<-cmd.Context().Done()
	return nil
}

func (s *serving) listenOn(cmd *cobra.Command, places []place) ([]netip.AddrPort, error) {
	var used []results.Contender
	for _, p := range places {
		if p.isMessenger() && !slices.Contains(used, p.contender) {
			used = append(used, p.contender)
		}
	}
	s.sayProvider(cmd, used...)
	// Each stack gets a messenger of its own, unless they must be seen as one.
	joined := s.multipath || len(used) > 1 && (s.adminSocket != "" || s.metrics != "")
	var addrs []netip.AddrPort
	for _, p := range places {
		key, addr, on := p.contender, p.addr, []results.Contender{p.contender}
		if joined && p.isMessenger() {
			key, addr, on = results.Messenger, string(p.contender)+"://"+p.addr, used
		}
		if s.servers[key] == nil {
			server, err := s.newServer(cmd, p, on, joined)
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

func (s *serving) newServer(cmd *cobra.Command, p place, on []results.Contender, joined bool) (bench.Server, error) {
	if !p.isMessenger() {
		system, err := s.rivalSystem(p.contender, s.replicas)
		if err != nil {
			return nil, err
		}
		return system.NewServer()
	}
	logger := s.logger(cmd)
	m, err := s.newMessenger(logger, msgr.ModePreferSecure)
	if err != nil {
		return nil, err
	}
	m.Stack, m.Queued, m.Delay = s.newStack(p.contender), s.dispatch == bench.Queued, s.delay
	m.Attach = func(m *msgr.Messenger) (func() error, error) { return s.observe(m, cmd.ErrOrStderr()) }
	if joined {
		m.Stack = s.newMultipath(on, logger)
	}
	return s.messengerSystem(m, s.replicas).NewServer()
}

// listenQueued serves a stack with the default dispatcher, on a messenger of its own.
func (s *serving) listenQueued(cmd *cobra.Command, p place) (netip.AddrPort, error) {
	m, err := s.newMessenger(s.logger(cmd), msgr.ModePreferSecure)
	if err != nil {
		return netip.AddrPort{}, err
	}
	m.Stack, m.Queued, m.Delay = s.newStack(p.contender), true, s.delay
	if s.multipath {
		m.Stack = s.newMultipath([]results.Contender{p.contender}, s.logger(cmd))
	}
	server, err := m.NewServer()
	if err != nil {
		return netip.AddrPort{}, err
	}
	s.servers["queued "+p.contender] = server
	return server.Listen(p.addr)
}

// serveAll serves a directory at addr, and on the ports after it each system, and
// then each stack with the default dispatcher.
func (s *serving) serveAll(cmd *cobra.Command, addr string) error {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	defer listener.Close()

	host, portText, _ := net.SplitHostPort(addr)
	port, _ := strconv.Atoi(portText)
	var places []place
	for _, contender := range slices.Concat(results.Stacks, s.rivals(), results.Stacks) {
		if port != 0 {
			port++
		}
		places = append(places, place{contender, net.JoinHostPort(host, strconv.Itoa(port))})
	}
	if port > math.MaxUint16 {
		return cli.Usagef("--all needs the %d ports after %s", len(places), portText)
	}
	split := len(places) - len(results.Stacks)
	directory, err := s.listenForDirectory(cmd, places[:split], places[split:])
	if err != nil {
		return err
	}
	fmt.Fprintln(cmd.OutOrStdout(), "listening on", listener.Addr())

	stop := serveHTTP(listener, directory)
	<-cmd.Context().Done()
	return stop()
}

func (s *serving) listenForDirectory(cmd *cobra.Command, places, queued []place) (suite.Directory, error) {
	directory := suite.Directory{
		Format: bench.Format, Machine: results.ThisMachine(), Options: suite.ServerOptions(s.options()),
		Ports: map[results.Contender]uint16{}, QueuedPorts: map[results.Contender]uint16{},
	}
	addrs, err := s.listenOn(cmd, places)
	if err != nil {
		return directory, err
	}
	for i, p := range places {
		directory.Ports[p.contender] = addrs[i].Port()
		fmt.Fprintln(cmd.ErrOrStderr(), p.contender, "is on", addrs[i])
	}
	for _, p := range queued {
		addr, err := s.listenQueued(cmd, p)
		if err != nil {
			return directory, err
		}
		directory.QueuedPorts[p.contender] = addr.Port()
		fmt.Fprintln(cmd.ErrOrStderr(), p.contender, "with the default dispatcher is on", addr)
	}
	return directory, nil
}
