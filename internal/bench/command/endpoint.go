package command

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/results"
	"github.com/asyncmsgr/asyncmsgr/internal/cli"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
)

// auto is the RDMA stack with its fallback to TCP.
const auto results.Contender = "auto"

var stacks = []results.Contender{results.TCP, results.RDMA, auto}

// messengerFlags mean nothing to any other system.
var messengerFlags = []string{
	"stack", "lossless", "keyring", "secure", "admin-socket", "metrics", "wr-log", "delay", "multipath", "path", "cut-every",
	"stream", "netconn",
}

// excludes has the flags that decide what others would, each with those others.
var excludes = map[string][]string{
	"work":   {"dispatch", "buffers", "delay", "verify", "mixed", "all", "lossless", "load", "stream"},
	"load":   {"dispatch", "buffers", "size", "window", "conns", "rate", "verify", "mixed", "idle", "stream"},
	"stream": {"dispatch", "buffers"},
	"netconn": {
		"dispatch", "buffers", "delay", "all", "work", "load", "stream", "lossless", "keyring", "liveness",
		"admin-socket", "metrics", "wr-log", "multipath", "path", "cut-every",
	},
}

// An endpoint is what serve and run share.
type endpoint struct {
	tuning
	profiles profiles
	peers    []Peer

	stack, system        results.Contender
	keyring, name        string
	secure, wrLog        bool
	garbage, netconn     bool
	work                 bench.Work
	adminSocket, metrics string
	liveness             time.Duration
	logLevel             string
}

func (e *endpoint) addFlags(cmd *cobra.Command, more ...bench.Dispatch) {
	flags := cmd.Flags()
	e.tuning.addFlags(flags, more...)
	e.profiles.addFlags(flags)
	flags.Var(oneOf(&e.stack, stacks...), "stack", "auto is RDMA if it works, else TCP")
	flags.Var(oneOf(&e.system, append([]results.Contender{results.Messenger}, e.rivals()...)...), "system", "what to measure")
	flags.StringVar(&e.keyring, "keyring", "", "authenticate by cephx, with the keys in this `file`")
	flags.StringVar(&e.name, "name", "", "our `name` in the keyring (default: "+defaultName+", or else its first)")
	flags.BoolVar(&e.secure, "secure", false, "encrypt the frames; needs --keyring")
	flags.StringVar(&e.adminSocket, "admin-socket", "", "answer msgrctl at this `path`")
	flags.StringVar(&e.metrics, "metrics", "", "serve Prometheus metrics at this `host:port`")
	flags.BoolVar(&e.wrLog, "wr-log", false, "keep the RDMA work request log")
	flags.BoolVar(&e.netconn, "netconn", false, "run net.Conn's code on the stack, through package netconn; give it to both ends")
	flags.BoolVar(&e.garbage, "garbage", false, "also run 20 goroutines that allocate hard")
	if e.services() != nil {
		flags.Var(choice[bench.Work]{&e.work, results.Works}, "work", "do this work through gRPC stubs; give it to both ends")
	}
	flags.DurationVar(&e.liveness, "liveness", 0, "how soon to notice a silent peer (default: the messenger's)")
	flags.Var(oneOf(&e.logLevel, "warn", "error", "info", "debug", "trace"), "log-level", "what to log on stderr")
}

// rivals lists the systems other than the messenger.
func (e *endpoint) rivals() []results.Contender {
	rivals := []results.Contender{results.NetConn, results.TLS, results.Mux}
	for _, peer := range e.peers {
		rivals = append(rivals, results.Contender(peer.Name))
	}
	return rivals
}

// rival returns one of the rivals.
func (e *endpoint) rival(name results.Contender) bench.System {
	if i := slices.IndexFunc(e.peers, func(p Peer) bool { return p.Name == string(name) }); i >= 0 {
		return e.peers[i].New(!e.noChecksum)
	}
	if name == results.Mux {
		return bench.Multiplexer{NoChecksum: e.noChecksum}
	}
	return bench.NetConn{NoChecksum: e.noChecksum, TLS: name == results.TLS}
}

func (e *endpoint) check(cmd *cobra.Command) error {
	if err := e.tuning.check(); err != nil {
		return err
	}
	for _, name := range messengerFlags {
		if e.system != results.Messenger && cmd.Flags().Changed(name) {
			return cli.Usagef("--%s is for the messenger, not for %s", name, e.system)
		}
	}
	for flag, others := range excludes {
		if i := slices.IndexFunc(others, cmd.Flags().Changed); i >= 0 && cmd.Flags().Changed(flag) {
			return cli.Usagef("--%s takes no --%s", flag, others[i])
		}
	}
	if (e.secure || e.name != "") && e.keyring == "" {
		return cli.Usagef("--secure and --name need --keyring; \"msgrctl keygen\" makes one")
	}
	if e.metrics != "" {
		if err := checkHostPort(e.metrics); err != nil {
			return cli.Usagef("--metrics: %w", err)
		}
	}
	return requirePositive(cmd, "loops", "liveness")
}

func (e *endpoint) logger(cmd *cobra.Command) zerolog.Logger {
	level, _ := zerolog.ParseLevel(e.logLevel) // The flag takes only levels.
	console := zerolog.ConsoleWriter{Out: zerolog.SyncWriter(cmd.ErrOrStderr()), NoColor: true, TimeFormat: time.TimeOnly}
	return zerolog.New(console).Level(level).With().Timestamp().Logger()
}

// sayProvider tells a server's user what "--provider auto" comes to. A client's
// result says what it got.
func (e *endpoint) sayProvider(cmd *cobra.Command, used ...results.Contender) {
	if e.provider != rdma.Auto || !slices.Contains(used, results.RDMA) && !slices.Contains(used, auto) {
		return
	}
	if devices := results.ThisMachine().Devices; devices != nil {
		fmt.Fprintf(cmd.ErrOrStderr(), "provider: verbs for clients that %s can reach, else shm\n", cli.Text(join(devices, " or ")))
	} else {
		fmt.Fprintln(cmd.ErrOrStderr(), "provider: shm, since this host has no RDMA device")
	}
}

// A place is an address, and the stack or rival to use there.
type place struct {
	contender results.Contender
	addr      string
}

func (p place) isMessenger() bool { return slices.Contains(stacks, p.contender) }

// parsePlace reads [STACK://]HOST:PORT.
func (e *endpoint) parsePlace(flag, text string) (place, error) {
	p := place{e.stack, strings.TrimSpace(text)}
	if e.system != results.Messenger {
		p.contender = e.system
	}
	var err error
	if scheme, addr, found := strings.Cut(p.addr, "://"); found {
		p.addr = addr
		p.contender, err = pick(scheme, slices.Concat(stacks, e.rivals()))
	}
	// The messenger also reads Ceph's addresses, and checks them itself.
	if err == nil && (!p.isMessenger() || !strings.Contains(p.addr, "v2:")) {
		err = checkHostPort(p.addr)
	}
	if err != nil {
		return place{}, cli.Usagef("--%s: %w", flag, err)
	}
	return p, nil
}

func checkHostPort(addr string) error {
	_, port, err := net.SplitHostPort(addr)
	if err != nil {
		return fmt.Errorf("%q is not HOST:PORT, such as 127.0.0.1:7000 or [::1]:7000", addr)
	}
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return fmt.Errorf("port %q is not a number from 0 to 65535", port)
	}
	return nil
}
