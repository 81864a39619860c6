package fleet_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv/authtest"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/mtls"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

const anyPort = "127.0.0.1:0"

var stacks = map[string]msgr.Stack{
	"tcp":       tcp.Stack{},
	"shm":       rdma.Stack{Provider: rdma.SHM},
	"multipath": multipath.Stack{},
}

func onEachStack(t *testing.T, test func(t *testing.T, stack msgr.Stack)) {
	t.Parallel()
	for name, stack := range stacks {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, stack)
		})
	}
}

// A daemon is a messenger with two loops that echoes calls, and keeps its events
// and warnings. Its pool must be empty when the test ends.
type daemon struct {
	*msgr.Messenger
	t        *testing.T
	addr     string // of its first listener
	events   chan msgr.Event
	warnings testenv.Log
}

func start(t *testing.T, stack msgr.Stack, config msgr.Config, listen ...string) *daemon {
	t.Helper()
	d := &daemon{t: t, events: make(chan msgr.Event, 1<<12)}
	pool, err := chunkpool.New(chunkpool.Config{})
	require.NoError(t, err)
	config.Pool, config.Loops = pool, 2
	config.OnEvent = func(e msgr.Event) { d.events <- e }
	config.Logger = zerolog.New(&d.warnings).Level(zerolog.WarnLevel)
	if config.Dispatcher == nil {
		config.Dispatcher = echo
	}
	config.Insecure = true
	d.Messenger, err = msgr.New(stack, config)
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.NoError(t, d.Close())
		assert.NoError(t, pool.Close())
	})
	for i, addr := range listen {
		if bound := d.listen(addr); i == 0 {
			d.addr = bound
		}
	}
	return d
}

var echo = msgr.DispatcherFunc(func(ctx context.Context, m *msgr.Message) error { return m.Reply(ctx, m) })

func (d *daemon) listen(addr string) string {
	d.t.Helper()
	bound, err := d.Listen(addr)
	require.NoError(d.t, err)
	return bound.String()
}

func (d *daemon) connect(addr string) *msgr.Conn {
	d.t.Helper()
	c, err := d.Connect(addr)
	require.NoError(d.t, err)
	return c
}

// reach calls addr, and returns the conn that the call took.
func (d *daemon) reach(addr string) *msgr.Conn {
	d.t.Helper()
	c := d.connect(addr)
	require.NoError(d.t, call(patient(d.t), c))
	return c
}

// await skips events until one of the kind.
func (d *daemon) await(kind msgr.EventKind) msgr.Event {
	d.t.Helper()
	for {
		if e := testenv.Receive(d.t, d.events); e.Kind == kind {
			return e
		}
	}
}

func call(ctx context.Context, c *msgr.Conn) error {
	reply, err := c.Call(ctx, &msgr.Message{Front: []byte("hello")})
	if err == nil {
		reply.Release()
	}
	return err
}

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	t.Cleanup(cancel)
	return ctx
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, testenv.Patience, 2*time.Millisecond, "waited in vain until %s", what)
}

// hang listens at addr and never accepts, as a stopped daemon does.
func hang(t *testing.T, addr string) string {
	listener, err := net.Listen("tcp", addr)
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener.Addr().String()
}

func portOf(addr string) string { return addr[strings.LastIndexByte(addr, ':'):] }

// certified returns mutual TLS for a name, good for each test's host.
func certified(t *testing.T, ca *authtest.Authority, name string) []msgr.Auth {
	return byTLS(t, tlsConfig(ca, name))
}

func tlsConfig(ca *authtest.Authority, name string) *tls.Config {
	config := ca.Config(name, func(c *x509.Certificate) { c.DNSNames = []string{"cluster.test"} })
	config.ServerName = "cluster.test"
	return config
}

func byTLS(t *testing.T, config *tls.Config) []msgr.Auth {
	auth, err := mtls.New(config)
	require.NoError(t, err)
	return []msgr.Auth{auth}
}
