package overload

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

const (
	kib = 1 << 10
	mib = 1 << 20

	// defaultReceive is what a zero Config.Receive means.
	defaultReceive = 256 * mib
)

func start(b *testing.B, stack msgr.Stack, config msgr.Config) *msgr.Messenger {
	m, err := msgr.New(stack, config)
	require.NoError(b, err)
	b.Cleanup(func() { assert.NoError(b, m.Close()) })
	return m
}

func listen(b *testing.B, m *msgr.Messenger) string {
	addr, err := m.Listen("127.0.0.1:0")
	require.NoError(b, err)
	return addr.String()
}

func connect(b *testing.B, m *msgr.Messenger, addr string) *msgr.Conn {
	conn, err := m.ConnectNew(addr)
	require.NoError(b, err)
	return conn
}
