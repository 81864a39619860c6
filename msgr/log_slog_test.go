package msgr_test

import (
	"bytes"
	"errors"
	"log/slog"
	"math"
	"testing"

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
