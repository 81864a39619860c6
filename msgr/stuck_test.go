package msgr_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// The listener is on the loop that is stuck, and needs it in order to close.
func TestAStuckFastHandlerCannotHoldUpTheEnd(t *testing.T) {
	eachStack(t, func(t *testing.T, stack msgr.Stack) {
		t.Parallel()
		entered, disk := make(chan struct{}), make(chan struct{})
		defer close(disk)
		server := startOn(t, stack, "127.0.0.1:0", msgr.Config{Loops: 1, Dispatcher: msgr.Fast(handler(func(context.Context, *msgr.Message) error {
			close(entered)
			<-disk
			return nil
		}))})
		require.NoError(t, startOn(t, stack, "", msgr.Config{}).connect(server.addr).Send(patient(t), &msgr.Message{}))
		testenv.Receive(t, entered)

		shutDown := inBackground(func() error { return server.Shutdown(within(t, 10*time.Millisecond)) })
		assert.ErrorIs(t, testenv.Receive(t, shutDown), context.DeadlineExceeded)
		assert.ErrorContains(t, testenv.Receive(t, inBackground(server.Close)), "has not returned")
	})
}
