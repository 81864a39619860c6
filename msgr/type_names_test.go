package msgr_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/msgrtest"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

func TestEveryReportHasATypesName(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		const write = 7
		disk, traced := make(stuckDisk), make(chan string, 10)
		config := msgr.Config{
			Dispatcher: handler(disk.write), TypeNames: map[msgr.MessageType]string{write: "write", 8: "unused"}, MeasureTypes: true,
			Trace: func(trace msgr.Trace) { traced <- trace.TypeName },
		}
		server, client := startOn(t, stack, "127.0.0.1:0", config), startOn(t, stack, "", config)
		c := client.connect(server.addr)
		go func() { _ = callCode(t.Context(), c, write) }()
		synctest.Wait()

		for _, n := range []*node{server, client} {
			calls, _, err := n.OldestCalls(t.Context(), 1)
			require.NoError(t, err)
			assert.Equal(t, "write", calls[0].TypeName)
		}
		holders, err := server.Holders(t.Context())
		require.NoError(t, err)
		assert.Contains(t, holders[0].String(), "of type write")
		assert.Equal(t, []string{"write", "write", "write"}, []string{<-traced, <-traced, <-traced})

		close(disk)
		synctest.Wait()
		served, _ := outcomes(server.Stats())
		_, called := outcomes(client.Stats())
		want := map[string]outcome{"write": {1, map[msgr.Code]uint64{msgr.CodeUnknown: 1}}}
		assert.Equal(t, want, served)
		assert.Equal(t, want, called)
	})
}

func TestNamesThatCouldBeMistakenAreRefused(t *testing.T) {
	for _, name := range []string{"", "7", "other", "read", "/a/b", "a\xff", strings.Repeat("a", 257)} {
		_, err := msgr.New(msgrtest.NewMemory(), msgr.Config{TypeNames: map[msgr.MessageType]string{1: "read", 2: name}})
		assert.ErrorContains(t, err, fmt.Sprintf("Config.TypeNames[2] is %q", name))
	}
}

func TestMadeUpTypesAndMethodsNeitherGrowTheStatsNorCrowdOutNames(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		const rpc, write = 0xff00, 9999
		anything := handler(func(context.Context, *msgr.Message) error { return nil })
		server, c := pairOn(t, stack, msgr.Config{Dispatcher: anything, MeasureTypes: true, TypeNames: map[msgr.MessageType]string{write: "write"}})
		send := func(messageType msgr.MessageType, front string) {
			require.NoError(t, c.Send(t.Context(), &msgr.Message{Type: messageType, Front: []byte(front)}))
		}
		for _, noMethod := range []string{"", "other", "/\xff", "/" + strings.Repeat("a", 256)} {
			send(rpc, noMethod)
		}
		for i := range 500 {
			send(msgr.MessageType(i), "/not/an/RPC")
			send(rpc+msgr.MessageType(i%3), fmt.Sprint("/made/up", i))
		}
		send(write, "")
		synctest.Wait()

		served, _ := outcomes(server.Stats())
		assert.Len(t, served, 2*msgr.MaxMeasuredTypes+2)
		assert.Len(t, server.Stats().Served, len(served), "each has a label of its own")
		assert.EqualValues(t, 4, served["65280"].timed)
		assert.EqualValues(t, 1, served["/made/up1"].timed)
		assert.EqualValues(t, 1, served["write"].timed)
	})
}

func ExampleConfig_typeNames() {
	const typeRead, typeWrite = 1, 2
	var config msgr.Config
	config.TypeNames = map[msgr.MessageType]string{typeRead: "read", typeWrite: "write"}
	m, err := msgr.New(tcp.Stack{}, config)
	check(err)
	defer m.Close()
}
