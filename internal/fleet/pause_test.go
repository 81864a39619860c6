package fleet_test

import (
	"context"
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath"
)

// shortWait is each limit of a server that is stopped for longer.
const shortWait = 2 * time.Second

// A gatedAuth is no authentication, which a client begins only when it is let.
type gatedAuth struct {
	msgr.Auth
	reached, open chan struct{}
}

func (a gatedAuth) Client(ctx context.Context, peer msgr.AuthPeer) (msgr.ClientAuth, error) {
	close(a.reached)
	<-a.open
	return a.Auth.Client(ctx, peer)
}

func TestOurOwnPauseFailsNoHandshakeAndNoPath(t *testing.T) {
	if name := role(); name != "" {
		stack := stacks[name]
		if name == "multipath" {
			stack = multipath.Stack{ConnectTimeout: shortWait, MaxOutage: shortWait}
		}
		server := start(t, stack, msgr.Config{HandshakeTimeout: shortWait}, anyPort)
		say(server.addr)
		listen(t)
		say(fmt.Sprint(server.Stats().Rejected, server.Stats().Faults))
		return
	}
	onEachStack(t, func(t *testing.T, stack msgr.Stack) {
		name := t.Name()[len("TestOurOwnPauseFailsNoHandshakeAndNoPath/"):]
		if name == "multipath" {
			stack = multipath.Stack{MaxMisses: 1000}
		}
		server := spawn(t, name, 0)
		addr := server.hear()
		open := start(t, stack, msgr.Config{}).reach(addr)
		auth := gatedAuth{msgr.AuthNone(), make(chan struct{}), make(chan struct{})}
		halfway := start(t, stack, msgr.Config{Auth: []msgr.Auth{auth}, Mode: msgr.ModeCRC, HandshakeTimeout: testenv.Patience}).connect(addr)
		testenv.Receive(t, auth.reached)

		require.NoError(t, server.Process.Signal(syscall.SIGSTOP))
		time.Sleep(shortWait * 5 / 4)
		require.NoError(t, server.Process.Signal(syscall.SIGCONT))
		assert.NoError(t, call(patient(t), open))
		close(auth.open)
		assert.NoError(t, call(patient(t), halfway))
		server.tell("report")
		assert.Equal(t, "0 0", server.hear(), "rejected sockets and faults")
	})
}
