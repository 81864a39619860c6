package msgr_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/msgrtest"
)

func timelessJSON(out *bytes.Buffer, level slog.Leveler) *slog.Logger {
	dropTime := func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey {
			return slog.Attr{}
		}
		return a
	}
	return slog.New(slog.NewJSONHandler(out, &slog.HandlerOptions{Level: level, ReplaceAttr: dropTime}))
}

func TestSlogGetsEachFieldAsAnAttribute(t *testing.T) {
	var out bytes.Buffer
	log := msgr.LogTo(timelessJSON(&out, slog.LevelDebug-4).With("node", 3))
	log.Warn().Uint64("conn", 2).Uint64("id", math.MaxUint64).Bool("resumed", true).Float64("part", 0.5).
		Strs("held_by", []string{"a", "b"}).Err(errors.New("a \"cause\"\nof it")).Msg("conn reset")
	log.Trace().Send()
	log.Debug().Send()
	log.Error().Send()
	//nolint:testifylint // The order of the fields matters, and there are several lines.
	assert.Equal(t, `{"level":"WARN","msg":"conn reset","node":3,"conn":2,"id":18446744073709551615,"resumed":true,`+
		`"part":0.5,"held_by":["a","b"],"error":"a \"cause\"\nof it"}
{"level":"DEBUG-4","msg":"","node":3}
{"level":"DEBUG","msg":"","node":3}
{"level":"ERROR","msg":"","node":3}
`, out.String())
}

func TestSetLogLevelGovernsSlog(t *testing.T) {
	var out bytes.Buffer
	n := startOn(t, msgrtest.NewMemory(), "127.0.0.1:0", msgr.Config{Logger: msgr.LogTo(timelessJSON(&out, slog.LevelWarn))})
	assert.Equal(t, zerolog.WarnLevel, n.LogLevel())
	assert.Empty(t, out.String())

	n.SetLogLevel(zerolog.InfoLevel)
	addr, err := n.Listen("127.0.0.1:0")
	require.NoError(t, err)
	n.SetLogLevel(zerolog.ErrorLevel)
	_, err = n.Listen("127.0.0.1:0")
	require.NoError(t, err)
	assert.JSONEq(t, `{"level": "INFO", "msg": "listening", "addr": "`+addr.String()+`"}`, out.String())
}

func TestTheLogFollowsALevelVar(t *testing.T) {
	var out bytes.Buffer
	var level slog.LevelVar
	n := startOn(t, msgrtest.NewMemory(), "127.0.0.1:0", msgr.Config{Logger: msgr.LogTo(timelessJSON(&out, &level))})
	assert.Contains(t, out.String(), "listening")
	out.Reset()
	level.Set(slog.LevelError)
	_, err := n.Listen("127.0.0.1:0")
	require.NoError(t, err)
	assert.Empty(t, out.String())
	assert.Equal(t, zerolog.ErrorLevel, n.LogLevel())
}

func TestWithNoLoggerWarningsGoToSlog(t *testing.T) {
	var out bytes.Buffer
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(timelessJSON(&out, slog.LevelDebug))
	loseAMessage := func(config msgr.Config) {
		config.Policy = msgr.LosslessClient
		n := startOn(t, msgrtest.NewMemory(), "127.0.0.1:0", config)
		conn := n.connect("127.0.0.1:1")
		require.NoError(t, conn.Send(t.Context(), &msgr.Message{}))
		conn.MarkDown()
		require.NoError(t, conn.Wait(patient(t)))
	}
	loseAMessage(msgr.Config{Logger: zerolog.Nop()})
	assert.Empty(t, out.String())
	loseAMessage(msgr.Config{})
	assert.Contains(t, out.String(), `"unacked":1`)
	assert.NotContains(t, out.String(), "listening")
}

func warnings(log *logBuffer) zerolog.Logger { return zerolog.New(log).Level(zerolog.WarnLevel) }

func TestADeadPeerWarnsOnceForEachOutage(t *testing.T) {
	for _, policy := range []msgr.Policy{msgr.LossyClient, msgr.LosslessClient} {
		t.Run(policy.String(), func(t *testing.T) {
			inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
				const dead, alsoDead = "127.0.0.1:1", "127.0.0.1:2"
				var log logBuffer
				client := startOn(t, stack, "", msgr.Config{Policy: policy, Logger: warnings(&log), OnEvent: func(msgr.Event) {}})
				keepCalling := func(addr string) {
					for range 100 {
						ctx, cancel := context.WithTimeout(t.Context(), time.Second)
						_ = callCode(ctx, client.connect(addr), 0)
						<-ctx.Done()
						cancel()
					}
				}
				keepCalling(dead)
				require.Len(t, log.matching(""), 1)
				assert.Regexp(t, `"peer":"127.0.0.1:1","error":".*connection refused","message":"dial failed"`, log.matching("")[0])

				server := startOn(t, stack, dead, msgr.Config{Dispatcher: acknowledge, Policy: msgr.StatefulServer})
				keepCalling(dead)
				require.NoError(t, server.Close())
				keepCalling(dead)
				keepCalling(alsoDead)
				assert.Len(t, log.matching(`"peer":"`+dead), 2)
				assert.Len(t, log.matching(""), 3)
			})
		})
	}
}

func TestAFailingHandlerDoesNotFloodTheLogFromManyConns(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		var log logBuffer
		server := startOn(t, stack, "127.0.0.1:0", msgr.Config{Logger: warnings(&log), Loops: 2, TypeNames: map[msgr.MessageType]string{7: "ping"}})
		client := startOn(t, stack, "", msgr.Config{})
		fail := func(conns int) {
			for range conns {
				c, err := client.ConnectNew(server.addr)
				require.NoError(t, err)
				require.NoError(t, c.Send(t.Context(), &msgr.Message{Type: 7}))
			}
			synctest.Wait()
		}
		fail(100)
		assert.Len(t, log.matching(`"type":"ping"`), 20)
		time.Sleep(10 * time.Second)
		fail(2)
		assert.Len(t, log.matching("dispatch failed"), 21)
		assert.Len(t, log.matching(`"skipped_lines":80`), 1)
	})
}

func TestPeersThatComeAndGoAreNoCauseForAWarning(t *testing.T) {
	const oneWay = 1
	serve := handler(func(ctx context.Context, m *msgr.Message) error {
		for m.Type == oneWay { // It is still at work as its peer leaves.
			if err := m.Reply(ctx, &msgr.Message{}); err != nil {
				return err
			}
			time.Sleep(time.Millisecond)
		}
		if stream := m.Stream(); stream != nil {
			_, err := io.Copy(stream, stream)
			return err
		}
		return acknowledge(ctx, m)
	})
	for name, leave := range map[string]func(*node){
		"Close":    func(n *node) { _ = n.Close() },
		"Shutdown": func(n *node) { _ = n.Shutdown(patient(n.t)) },
		"MarkDown": func(n *node) { n.MarkDownAll() },
	} {
		t.Run(name, func(t *testing.T) {
			eachStack(t, func(t *testing.T, stack msgr.Stack) {
				var log logBuffer
				replies := newInbox()
				server := startOn(t, stack, "127.0.0.1:0", msgr.Config{Dispatcher: msgr.Concurrent(4, serve), Logger: warnings(&log)})
				client := startOn(t, stack, "", msgr.Config{Dispatcher: replies, Logger: warnings(&log)})
				c := client.connect(server.addr)
				require.NoError(t, c.Send(patient(t), &msgr.Message{Type: oneWay}))
				replies.next(t)
				require.Equal(t, msgr.CodeOK, callCode(patient(t), c, 0))
				if name != "Shutdown" { // That would wait for it.
					stream, err := c.OpenStream(patient(t), &msgr.Message{})
					require.NoError(t, err)
					defer stream.Close()
					_, err = stream.Write([]byte("hello"))
					require.NoError(t, err)
				}
				leave(client)
				client.await(msgr.EventReset)
				server.await(msgr.EventReset)
				assert.Empty(t, log.matching(""))
			})
		})
	}
}

func TestALosslessPeerThatRestartsOrStaysAwayIsNoCauseForAWarning(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		var log logBuffer
		server := startOn(t, stack, "127.0.0.1:0", msgr.Config{Dispatcher: acknowledge, Policy: msgr.StatefulServer, Logger: warnings(&log)})
		for range 2 {
			client := startOn(t, stack, "127.0.0.1:7000", msgr.Config{Policy: msgr.LosslessClient, Logger: warnings(&log)})
			require.Equal(t, msgr.CodeOK, callCode(t.Context(), client.connect(server.addr), 0))
			require.NoError(t, client.Close())
		}
		time.Sleep(time.Hour)
		assert.Empty(t, server.Conns())
		assert.Empty(t, log.matching(""))
	})
}
