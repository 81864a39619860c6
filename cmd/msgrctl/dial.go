package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/asyncmsgr/asyncmsgr/internal/cli"
	"github.com/asyncmsgr/asyncmsgr/internal/monhost"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/cephx"
	"github.com/asyncmsgr/asyncmsgr/msgr/compress"
	"github.com/asyncmsgr/asyncmsgr/msgr/mtls"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

// dialFlags say how to reach a daemon, and as whom.
type dialFlags struct {
	stack, mode               string
	features                  uint64
	keyring, name             string
	monitors                  []string
	cert, key, ca, serverName string
}

var (
	dialStacks = map[string]msgr.Stack{
		"tcp": tcp.Stack{}, "rdma": rdma.Stack{}, "rdma-cm": rdma.Stack{Setup: rdma.SetupCM}, "auto": rdma.Stack{Fallback: true},
	}
	dialModes = map[string]msgr.Mode{"secure": msgr.ModeSecure, "prefer-secure": msgr.ModePreferSecure, "crc": msgr.ModeCRC}
)

func (f *dialFlags) addTo(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.stack, "stack", "tcp", "the `stack` to dial with: "+keysOf(dialStacks))
	flags.StringVar(&f.mode, "mode", "prefer-secure", "the `mode` after authentication: "+keysOf(dialModes))
	flags.Uint64Var(&f.features, "features", uint64(msgr.CephFeatures), "the feature `bits` to claim")
	flags.Lookup("features").DefValue = fmt.Sprintf("%#x, which Ceph 16 to 20 accept", f.features)
	flags.StringVarP(&f.keyring, "keyring", "k", "", "authenticate by cephx, with this `file`")
	flags.StringVarP(&f.name, "name", "n", "", "the cephx `name` (default the keyring's only one, or client.admin)")
	flags.StringArrayVar(&f.monitors, "monitor", nil, "fetch a cephx ticket from the Ceph monitors in this `list`, written as in mon_host")
	flags.StringVar(&f.cert, "cert", "", "authenticate by mutual TLS, with this PEM `file`")
	flags.StringVar(&f.key, "key", "", "the PEM `file` of the certificate's key")
	flags.StringVar(&f.ca, "ca", "", "the PEM `file` of the authorities to trust")
	flags.StringVar(&f.serverName, "server-name", "", "the `name` or URI that the daemon's certificate is for (default the address's host)")
	cmd.MarkFlagsRequiredTogether("cert", "key", "ca")
}

func keysOf[V any](m map[string]V) string { return strings.Join(slices.Sorted(maps.Keys(m)), ", ") }

// open starts a messenger, with tickets if it needs them.
func (f *dialFlags) open(ctx context.Context, timeout time.Duration) (_ *msgr.Messenger, closeAll func(), err error) {
	if err := f.check(); err != nil {
		return nil, nil, err
	}
	config := msgr.Config{
		Mode: dialModes[f.mode], Features: msgr.Features(f.features), HandshakeTimeout: timeout, Loops: 1,
		Insecure: true, Logger: zerolog.Nop(), // It sends only keepalives, and reports its own faults.
		Compressors: []msgr.Compressor{compress.Zstd{}, compress.Snappy{}},
		NoChecksum:  true, // There are no payloads, and a Ceph with ms_crc_data=false needs it.
	}
	var tickets *cephx.Auth
	if f.keyring != "" {
		if tickets, err = f.cephx(); err != nil {
			return nil, nil, err
		}
		config.Auth = append(config.Auth, tickets)
	}
	if f.cert != "" {
		auth, err := f.mtls()
		if err != nil {
			return nil, nil, err
		}
		config.Auth = append(config.Auth, auth)
	}
	m, err := msgr.New(dialStacks[f.stack], config)
	if err != nil {
		return nil, nil, err
	}
	stopRenewing := func() {}
	if len(f.monitors) > 0 {
		if stopRenewing, err = tickets.KeepTickets(ctx, m, f.monitors...); err != nil {
			return nil, nil, errors.Join(err, m.Close())
		}
	}
	return m, func() { stopRenewing(); _ = m.Close() }, nil
}

func (f *dialFlags) check() error {
	_, knownMode := dialModes[f.mode]
	switch {
	case dialStacks[f.stack] == nil:
		return cli.Usagef("--stack %q is not one of %s", f.stack, keysOf(dialStacks))
	case !knownMode:
		return cli.Usagef("--mode %q is not one of %s", f.mode, keysOf(dialModes))
	case f.keyring == "" && (f.name != "" || len(f.monitors) > 0):
		return cli.Usagef("--name and --monitor need --keyring")
	case f.cert == "" && f.serverName != "":
		return cli.Usagef("--server-name needs --cert")
	case f.keyring == "" && f.cert == "" && dialModes[f.mode] == msgr.ModeSecure:
		return cli.Usagef("--mode secure needs --keyring or --cert")
	}
	return nil
}

func (f *dialFlags) cephx() (*cephx.Auth, error) {
	keys, err := cephx.ReadKeyring(f.keyring)
	if err != nil {
		return nil, err
	}
	name := f.name
	switch {
	case name != "":
	case len(keys) == 1:
		name = keysOf(keys)
	default:
		name = "client.admin"
	}
	if _, ok := keys[name]; !ok {
		return nil, fmt.Errorf("%s has no %s: give --name one of %s", f.keyring, name, keysOf(keys))
	}
	return cephx.New(name, keys)
}

func (f *dialFlags) mtls() (*mtls.Auth, error) {
	config, err := mtls.LoadConfig(f.cert, f.key, f.ca)
	if err != nil {
		return nil, err
	}
	config.ServerName = f.serverName
	return mtls.New(config)
}

// connect returns an open conn to target, which is one address or a list of
// monitors.
func connect(ctx context.Context, m *msgr.Messenger, target string, timeout time.Duration) (*msgr.Conn, error) {
	addrs, err := monhost.Parse(target)
	if err != nil {
		return nil, cli.Usagef("%w", err)
	}
	// The handshake's own time-out says more, so it comes first.
	return monhost.Hunt{Messenger: m, Addrs: addrs, Timeout: 2 * timeout}.Run(ctx)
}

// hint says what would cure a failed handshake, if anything is likely to.
func (f *dialFlags) hint(err error, addr string) string {
	switch {
	case errors.Is(err, cephx.ErrNoTicket):
		return "\nGive --monitor, to fetch a ticket."
	case errors.Is(err, syscall.EOPNOTSUPP) && f.keyring == "" && f.cert == "":
		return "\nGive --keyring or --cert, to authenticate."
	case errors.Is(err, io.EOF) && !strings.Contains(addr, "/"):
		return "\nA Ceph daemon does that unless it is dialled by its own address, nonce included: v2:host:port/nonce."
	default:
		return ""
	}
}
