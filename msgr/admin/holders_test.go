package admin_test

import (
	"context"
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/admin"
)

func TestHoldersListsTheLargestAndSumsTheRest(t *testing.T) {
	d := newDaemon(t)
	const size = 2048
	var kept []*msgr.Message
	for i := range 103 {
		require.NoError(t, d.client.Send(t.Context(), &msgr.Message{Type: msgr.MessageType(i), Data: make([]byte, size+i)}))
		kept = append(kept, <-d.retained)
	}
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		var got struct {
			Holders []msgr.Holder `json:"holders"`
			More    int           `json:"more_holders"`
			Rest    msgr.Throttle `json:"more_held"`
		}
		require.NoError(t, json.Unmarshal([]byte(d.mustCall("holders", nil)), &got))
		require.Len(t, got.Holders, 100)
		assert.Equal(t, msgr.HoldRetained, got.Holders[0].State)
		assert.Equal(t, size+102, got.Holders[0].Bytes)
		assert.Equal(t, 3, got.More)
		assert.Equal(t, msgr.Throttle{Bytes: 3*size + 0 + 1 + 2, Messages: 3}, got.Rest)
	}, testenv.Patience, time.Millisecond)

	for _, m := range kept {
		m.Release()
	}
	assert.JSONEq(t, `{"holders": [], "more_holders": 0, "more_held": {"bytes": 0, "messages": 0}}`, d.mustCall("holders", nil))
}

func TestAnApplicationKeepsItsOwnHoldersCommand(t *testing.T) {
	d := newDaemon(t)
	require.NoError(t, d.server.Register(admin.Command{
		Prefix: "holders", Run: func(context.Context, admin.Args) (any, error) { return "of locks", nil },
	}))
	assert.JSONEq(t, `"of locks"`, d.mustCall("holders", nil))
}
