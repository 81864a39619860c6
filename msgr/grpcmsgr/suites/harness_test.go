package suites

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/grpcmsgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

const anyPort = "127.0.0.1:0"

// start starts a messenger whose pool must be empty when the test ends.
func start(t *testing.T, stack msgr.Stack, config msgr.Config) *msgr.Messenger {
	pool, err := chunkpool.New(chunkpool.Config{})
	require.NoError(t, err)
	config.Pool, config.Loops = pool, 2
	config.Insecure = true // The guest has addresses beyond loopback.

	config.HandshakeTimeout, config.Liveness = testenv.Patience, testenv.Patience // The guest is emulated.
	m, err := msgr.New(stack, config)
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.NoError(t, m.Close())
		assert.NoError(t, pool.Close())
	})
	return m
}

func listen(t *testing.T, m *msgr.Messenger, addr string) string {
	bound, err := m.Listen(addr)
	require.NoError(t, err)
	return bound.String()
}

func dial(t *testing.T, m *msgr.Messenger, addr string, options ...grpcmsgr.ClientOption) *grpcmsgr.Client {
	cc, err := grpcmsgr.NewClient(m, addr, options...)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, cc.Close()) })
	return cc
}

// connect puts a server on TCP, and returns a client of it.
func connect(t *testing.T, server *grpcmsgr.Server, options ...grpcmsgr.ClientOption) *grpcmsgr.Client {
	addr := listen(t, start(t, tcp.Stack{}, msgr.Config{Dispatcher: server}), anyPort)
	return dial(t, start(t, tcp.Stack{}, msgr.Config{}), addr, options...)
}

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	t.Cleanup(cancel)
	return ctx
}
