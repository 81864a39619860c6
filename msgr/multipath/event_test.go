package multipath

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSlowHandlerIsToldWhatItMissed(t *testing.T) {
	const pushed = 3 * maxEvents
	var got []Event
	unblock := make(chan struct{})
	q := newEventQueue(func(e Event) {
		<-unblock
		got = append(got, e)
	})
	for id := range SocketID(pushed) {
		q.push(Event{Socket: id})
	}
	close(unblock)
	q.close()

	require.LessOrEqual(t, len(got), maxEvents+1)
	var next SocketID
	for _, e := range got {
		require.Equal(t, next+SocketID(e.Missed), e.Socket)
		next = e.Socket + 1
	}
	require.Equal(t, SocketID(pushed), next)
}
