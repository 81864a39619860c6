package msgr_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr"
)

func TestCountersOutliveTheirConnsAndDecodeFromJSON(t *testing.T) {
	server := start(t, msgr.Config{Name: msgr.Name{Type: 99, ID: 3}, Dispatcher: echo})
	client := start(t, msgr.Config{})
	c := client.connect(server.addr)
	mustEcho(t, c, "12345")
	require.NoError(t, c.Close(patient(t)))
	require.NoError(t, c.Wait(patient(t)))

	stats := client.Stats()
	assert.Equal(t, msgr.Counters{MessagesSent: 1, BytesSent: 5, MessagesReceived: 1, BytesReceived: 5}, stats.Counters)
	assert.Zero(t, stats.Conns)
	assert.EqualValues(t, 1, stats.CreatedConns)

	type snapshot struct {
		Messenger msgr.Stats
		Conn      msgr.ConnStats
	}
	var decoded snapshot
	text, err := json.Marshal(snapshot{stats, c.Stats()})
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &decoded))
	assert.Equal(t, snapshot{stats, c.Stats()}, decoded)
	assert.Error(t, new(msgr.Name).UnmarshalText([]byte("osd")))
}

func TestTraceFollowsEachMessage(t *testing.T) {
	traces := make(chan msgr.Trace, 10)
	server := start(t, msgr.Config{Dispatcher: echo, Policy: msgr.StatefulServer})
	c := start(t, msgr.Config{Policy: msgr.LosslessClient, Trace: func(trace msgr.Trace) { traces <- trace }}).connect(server.addr)
	require.NoError(t, c.Send(patient(t), &msgr.Message{Type: 4, TID: 5, Data: make([]byte, 6)}))

	want := msgr.Trace{Kind: msgr.TraceQueued, Conn: c, Type: 4, Priority: msgr.PriorityDefault, TID: 5, Size: 6}
	assert.Equal(t, want, testenv.Receive(t, traces))
	sent, received := want, want
	sent.Kind, sent.Seq, received.Kind, received.Seq = msgr.TraceSent, 1, msgr.TraceReceived, 1
	next := []msgr.Trace{testenv.Receive(t, traces), testenv.Receive(t, traces)}
	assert.True(t, next[0] == sent && next[1] == received || next[0] == received && next[1] == sent, "%+v", next)
}
