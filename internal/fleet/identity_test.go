package fleet_test

import (
	"context"
	"crypto/tls"
	"io/fs"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv/authtest"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

func TestARestartWithAnotherIdentityEndsTheSession(t *testing.T) {
	onEachStack(t, func(t *testing.T, stack msgr.Stack) {
		ca := authtest.NewAuthority(t)
		old := start(t, stack, msgr.Config{Policy: msgr.StatefulServer}, "127.0.6.1:0")
		either := append(certified(t, ca, "client"), msgr.AuthNone())
		client := start(t, stack, msgr.Config{Policy: msgr.LosslessClient, Auth: either, Mode: msgr.ModePreferSecure})
		c := client.reach(old.addr)
		require.NoError(t, old.Close())
		client.await(msgr.EventInterrupted)
		require.NoError(t, c.Send(patient(t), &msgr.Message{Front: []byte("for the old one")}))

		onlyCalls := msgr.DispatcherFunc(func(ctx context.Context, m *msgr.Message) error {
			assert.Equal(t, "hello", string(m.Front))
			return m.Reply(ctx, m)
		})
		start(t, stack, msgr.Config{Policy: msgr.StatefulServer, Auth: certified(t, ca, "server"), Dispatcher: onlyCalls}, old.addr)
		reset := client.await(msgr.EventReset)
		assert.ErrorIs(t, reset.Err, msgr.ErrRemoteReset)
		assert.ErrorContains(t, reset.Err, `now answers as "server"`)
		require.NotEmpty(t, reset.Unacked)
		assert.Equal(t, "for the old one", string(reset.Unacked[len(reset.Unacked)-1].Front))
		assert.Equal(t, "server", client.reach(old.addr).Peer().Identity)
	})
}

func TestAServerWithoutItsCertificateSaysThatItFailed(t *testing.T) {
	onEachStack(t, func(t *testing.T, stack msgr.Stack) {
		ca := authtest.NewAuthority(t)
		var mounted atomic.Bool
		config := tlsConfig(ca, "server")
		cert := config.Certificates[0]
		config.Certificates, config.GetCertificate = nil, func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			if !mounted.Load() {
				return nil, &fs.PathError{Op: "open", Path: "tls.crt", Err: syscall.ENOENT}
			}
			return &cert, nil
		}
		server := start(t, stack, msgr.Config{Policy: msgr.StatefulServer, Auth: byTLS(t, config)}, anyPort)

		err := call(patient(t), start(t, stack, msgr.Config{Auth: certified(t, ca, "lossy")}).connect(server.addr))
		assert.ErrorContains(t, err, "the server failed")
		assert.NotErrorIs(t, err, msgr.ErrAuth)
		eventually(t, "the server says why", func() bool { return strings.Contains(server.warnings.String(), "own certificate: open tls.crt") })

		c := start(t, stack, msgr.Config{Policy: msgr.LosslessClient, Auth: certified(t, ca, "lossless")}).connect(server.addr)
		eventually(t, "it has been turned away", func() bool { return server.Stats().Rejected > 1 })
		mounted.Store(true)
		assert.NoError(t, call(patient(t), c))
	})
}

func TestMethodsThatDoNotMatchAreNamed(t *testing.T) {
	server := start(t, stacks["tcp"], msgr.Config{Auth: certified(t, authtest.NewAuthority(t), "server")}, anyPort)
	err := call(patient(t), start(t, stacks["tcp"], msgr.Config{}).connect(server.addr))
	assert.ErrorContains(t, err, "we offered none in modes [crc], and the peer takes [mtls]")
}
