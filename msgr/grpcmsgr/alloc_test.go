package grpcmsgr_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
)

func TestAllocations(t *testing.T) {
	if testenv.Race() {
		t.Skip("the race detector makes sync.Pool drop items")
	}
	cc := dial(t, serve(t, newServer(&service{duplex: func(stream duplexServer) error {
		var in streamRequest
		for stream.RecvMsg(&in) == nil && stream.SendMsg(&in) == nil {
			continue
		}
		return nil
	}})))
	var failure error
	note := func(err error) {
		if err != nil {
			failure = err
		}
	}

	in, out := &request{}, &response{}
	call := func() { note(cc.Invoke(t.Context(), unaryMethod, in, out)) }
	// The handler's request and response, the serverCall, and the messenger's request, its payload and its reply.
	assert.LessOrEqual(t, testing.AllocsPerRun(1000, call), 6.0)

	stream := openDuplex(t.Context(), t, cc)
	roundTrip := func() {
		note(stream.SendMsg(in))
		note(stream.RecvMsg(out))
	}
	assert.LessOrEqual(t, testing.AllocsPerRun(1000, roundTrip), 2.0, "a record for each message that arrives")
	require.NoError(t, failure)
}
