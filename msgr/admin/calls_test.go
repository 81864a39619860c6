package admin_test

import (
	"context"
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/admin"
)

func TestCallsListsTheOldestAndCountsTheRest(t *testing.T) {
	d := newDaemon(t)
	hold := msgr.DispatcherFunc(func(ctx context.Context, _ *msgr.Message) error {
		<-ctx.Done()
		return nil
	})
	peer, err := msgr.New(d.stack, msgr.Config{Dispatcher: msgr.Concurrent(1, hold)})
	require.NoError(t, err)
	defer peer.Close()
	addr, err := peer.Listen("127.0.0.1:0")
	require.NoError(t, err)
	silent, err := d.messenger.Connect(addr.String())
	require.NoError(t, err)
	for i := range 103 {
		stream, err := silent.OpenStream(t.Context(), &msgr.Message{Type: msgr.MessageType(i)})
		require.NoError(t, err)
		defer stream.Close()
	}
	for shown, args := range map[int]admin.Args{100: nil, 2: {"limit": "2"}, 103: {"limit": "10000"}} {
		var got struct {
			Calls []msgr.CallInfo `json:"calls"`
			More  int             `json:"more_calls"`
		}
		require.NoError(t, json.Unmarshal([]byte(d.mustCall("calls", args)), &got))
		require.Len(t, got.Calls, shown)
		assert.Equal(t, 103-shown, got.More)
		for i, k := range got.Calls {
			assert.EqualValues(t, i, k.Type)
		}
	}
}

func TestCallsChecksItsLimitAndGivesWayToTheApplication(t *testing.T) {
	d := newDaemon(t)
	for _, limit := range []string{"0", "-1", "10001", "all", ""} {
		_, err := d.call("calls", admin.Args{"limit": limit})
		assert.ErrorContains(t, err, "from 1 to 10000")
	}
	require.NoError(t, d.server.Register(admin.Command{
		Prefix: "calls", Run: func(context.Context, admin.Args) (any, error) { return "its own", nil },
	}))
	assert.JSONEq(t, `"its own"`, d.mustCall("calls", nil))
}
