package rawpeer

import (
	"bytes"
	"context"
	"encoding/hex"
	"io"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/errno"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv/authtest"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/cephx"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
	"github.com/asyncmsgr/asyncmsgr/msgr/mtls"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

// These were recorded from release 1161382, which speaks version 1: the banner and the HELLO of a
// dialler, and of a listener. They are the same for every method, but for a port and a random number.
const (
	version1Dialler = "636570682076320a100001000000000000000100000000000000" +
		"01018e00000008000000000000000000000000000000000000000000cb91cf07" +
		"080101011c0000000200000000000000100000000200882d7f0000010000000000000000" +
		"6173796e636d73677201015b00000037000100000000000448512710dcb54d0000000000000000" +
		"0101011c0000000200000000000000100000000200882d7f0000010000000000000000" +
		"00000004000000000040000000000000000000100000000000d6117e03000000526e2da6"
	version1Listener = "636570682076320a100001000000000000000100000000000000" +
		"01017e00000008000000000000000000000000000000000000000000e16168ae" +
		"080101011c0000000200000000000000100000000200cb547f0000010000000000000000" +
		"6173796e636d73677201014b00000037000100000000009885bcf0b9f3856d0000000000000000" +
		"0101010c000000000000000000000000000000" +
		"00000004000000000040000000000000000000100000000000d6117e030000001e4125fe"

	versionsDiffer = "the peer speaks version 1 of asyncmsgr's protocol, and this end version 2: upgrade both together"
)

// withEachAuth runs a test with a lossless messenger, which would dial again after most errors.
func withEachAuth(t *testing.T, test func(*testing.T, *msgr.Messenger, *testenv.Log)) {
	byKey, err := cephx.New("client.a", cephx.Keyring{"client.a": {Key: cephx.GenerateKey()}})
	require.NoError(t, err)
	byCertificate, err := mtls.New(authtest.NewAuthority(t).Config("client.a"))
	require.NoError(t, err)
	for name, auth := range map[string][]msgr.Auth{"none": nil, "cephx": {byKey}, "mtls": {byCertificate}} {
		t.Run(name, func(t *testing.T) {
			var log testenv.Log
			m, err := msgr.New(tcp.Stack{}, msgr.Config{Auth: auth, Policy: msgr.LosslessPeer, Logger: zerolog.New(&log)})
			require.NoError(t, err)
			defer m.Close()
			test(t, m, &log)
		})
	}
}

// replay sends a recording, and returns the frames that come back until the messenger hangs up.
func replay(t *testing.T, socket net.Conn, recording string) (frames []wire.Control) {
	defer socket.Close()
	require.NoError(t, socket.SetDeadline(time.Now().Add(time.Minute)))
	b, err := hex.DecodeString(recording)
	require.NoError(t, err)
	_, err = socket.Write(b)
	require.NoError(t, err)
	b, err = io.ReadAll(socket)
	require.NoError(t, err)

	// Version 1 would take an offer that it knows the start of for damage, and dial for ever.
	assert.False(t, bytes.Contains(b, []byte("asyncmsgr")))
	for b = b[len(wire.Banner{}.Append(nil)):]; len(b) > 0; {
		var p wire.Preamble
		require.NoError(t, p.Parse(b))
		frame, err := wire.ParseControl(p.Tag, b[wire.PreambleSize:][:p.Lens[0]])
		require.NoError(t, err)
		frames, b = append(frames, frame), b[wire.PreambleSize+p.Lens[0]+wire.ChecksumSize:]
	}
	return frames
}

func TestADiallerOfVersion1IsRefusedInTermsThatItKnows(t *testing.T) {
	withEachAuth(t, func(t *testing.T, m *msgr.Messenger, log *testenv.Log) {
		addr, err := m.Listen("127.0.0.1:0")
		require.NoError(t, err)
		socket, err := net.Dial("tcp", addr.String())
		require.NoError(t, err)
		frames := replay(t, socket, version1Dialler)
		require.Len(t, frames, 2)
		require.IsType(t, &wire.AuthBadMethod{}, frames[1])
		assert.Equal(t, syscall.EPROTONOSUPPORT, errno.Wire(-frames[1].(*wire.AuthBadMethod).Result).Local())
		assert.Empty(t, m.Conns())
		require.NoError(t, m.Close())
		assert.Contains(t, log.String(), versionsDiffer)
	})
}

func TestACallToAListenerOfVersion1FailsWithTheReason(t *testing.T) {
	withEachAuth(t, func(t *testing.T, m *msgr.Messenger, _ *testenv.Log) {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		defer listener.Close()
		conn, err := m.Connect(listener.Addr().String())
		require.NoError(t, err)
		outcome := make(chan error, 1)
		go func() {
			_, err := conn.Call(context.Background(), &msgr.Message{})
			outcome <- err
		}()
		socket, err := listener.Accept()
		require.NoError(t, err)
		assert.Len(t, replay(t, socket, version1Listener), 1, "only a HELLO, and no credentials")

		err = testenv.Receive(t, outcome)
		assert.ErrorIs(t, err, msgr.ErrIncompatible)
		assert.ErrorIs(t, err, msgr.ErrNotRun)
		assert.ErrorContains(t, err, versionsDiffer)
	})
}
