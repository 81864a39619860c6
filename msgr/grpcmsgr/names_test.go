package grpcmsgr_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/msgrtest"
)

func (j *journal) Write(line []byte) (int, error) {
	j.note(string(line))
	return len(line), nil
}

func TestAStuckRPCIsKnownByItsMethod(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log, traces journal
		stack, disk := msgrtest.NewMemory(), make(chan struct{})
		server, err := msgr.New(stack, msgr.Config{
			Logger: zerolog.New(&log).Level(zerolog.WarnLevel),
			Dispatcher: newServer(&service{beforeUnary: func(context.Context) error {
				<-disk
				return nil
			}}),
			Trace: func(trace msgr.Trace) { traces.note(trace.Kind, " ", trace.TypeName) },
		})
		require.NoError(t, err)
		defer server.Close()
		defer close(disk)
		client := startOn(t, stack, msgr.Config{Trace: server.Config().Trace})
		cc := dialFrom(t, client, listen(t, server, anyPort))

		ctx, cancel := context.WithTimeout(metadata.AppendToOutgoingContext(t.Context(), "key", "value"), 10*time.Second)
		defer cancel()
		go func() { assertCode(t, codes.DeadlineExceeded, call(ctx, cc)) }()
		time.Sleep(time.Second)
		openDuplex(ctx, t, cc)
		synctest.Wait()
		for _, m := range []*msgr.Messenger{server, client} {
			calls, _, err := m.OldestCalls(t.Context(), 2)
			require.NoError(t, err)
			assert.Equal(t, []string{unaryMethod, duplexMethod}, []string{calls[0].TypeName, calls[1].TypeName})
		}
		assert.Subset(t, traces.read(), []string{"queued " + unaryMethod, "received " + unaryMethod, "received " + duplexMethod})

		time.Sleep(time.Minute)
		require.Len(t, log.read(), 1)
		assert.Contains(t, log.read()[0], `"handler":"`+unaryMethod+`"`)
	})
}

func TestOnlyRealMethodsAreMeasuredWhileCallsAreListed(t *testing.T) {
	server, client := start(t, msgr.Config{Dispatcher: newServer(&service{}), MeasureTypes: true}), start(t, msgr.Config{MeasureTypes: true})
	cc := dialFrom(t, client, listen(t, server, anyPort))

	var listing sync.WaitGroup
	defer listing.Wait()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	for _, m := range []*msgr.Messenger{server, client} {
		listing.Go(func() {
			for ctx.Err() == nil {
				calls, _, _ := m.OldestCalls(ctx, 10)
				for _, k := range calls {
					assert.True(t, k.TypeName == "" || strings.HasPrefix(k.TypeName, "/"), k.TypeName)
				}
			}
		})
	}
	for i := range 2 * msgr.MaxMeasuredTypes {
		assertCode(t, codes.Unimplemented, cc.Invoke(patient(t), fmt.Sprint("/made.Up/Method", i), &request{}, &response{}))
	}
	require.NoError(t, call(patient(t), cc))
	require.NoError(t, converse(patient(t), cc, 1))

	require.EventuallyWithT(t, func(t *assert.CollectT) {
		var labels []string
		for _, s := range server.Stats().Served {
			labels = append(labels, s.Label())
		}
		assert.Equal(t, []string{duplexMethod, unaryMethod, "other"}, labels)
	}, testenv.Patience, time.Millisecond)
	assert.Len(t, client.Stats().Called, msgr.MaxMeasuredTypes+1)
}
