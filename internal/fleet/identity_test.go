package fleet_test

import (
	"context"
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
