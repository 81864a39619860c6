package interop

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/cephx"
)

// Ceph's message types.
const (
	typePing          msgr.MessageType = 2
	typeMonMap        msgr.MessageType = 4
	typeGetMonMap     msgr.MessageType = 5
	typeClientSession msgr.MessageType = 22
	typeOSDOp         msgr.MessageType = 42
	typeOSDOpReply    msgr.MessageType = 43
	typeCommand       msgr.MessageType = 50
	typeCommandReply  msgr.MessageType = 51
	typeTell          msgr.MessageType = 97
)

var le = binary.LittleEndian

// encode writes fixed-size values as Ceph does, and strings with their lengths.
func encode(values ...any) (b []byte) {
	for _, v := range values {
		if s, ok := v.(string); ok {
			v = append(le.AppendUint32(nil, uint32(len(s))), s...)
		}
		var err error
		if b, err = binary.Append(b, le, v); err != nil {
			panic(err)
		}
	}
	return b
}

// versioned puts values in Ceph's envelope for a structure that may grow.
func versioned(version, oldest uint8, values ...any) []byte {
	return encode(version, oldest, string(encode(values...)))
}

func newMessenger(t *testing.T, stack msgr.Stack, config msgr.Config) *msgr.Messenger {
	t.Helper()
	config.Features, config.HandshakeTimeout, config.Liveness = msgr.CephFeatures, patience, patience
	config.Insecure = true
	m, err := msgr.New(stack, config)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, m.Close()) })
	return m
}

func connect(t *testing.T, m *msgr.Messenger, addr string) *msgr.Conn {
	t.Helper()
	c, err := m.Connect(addr)
	require.NoError(t, err)
	return c
}

func newCephx(t *testing.T, name, keyring string) *cephx.Auth {
	t.Helper()
	keys, err := cephx.ReadKeyring(keyring)
	require.NoError(t, err)
	auth, err := cephx.New(name, keys)
	require.NoError(t, err)
	return auth
}

// admin returns the methods of client.admin, which are none in an open cluster.
func (c *cluster) admin() []msgr.Auth {
	if c.auth == "none" {
		return nil
	}
	return []msgr.Auth{newCephx(c.t, "client.admin", c.path("keyring"))}
}

func (c *cluster) fsid() string {
	conf, err := os.ReadFile(c.path("ceph.conf"))
	require.NoError(c.t, err)
	return string(regexp.MustCompile(`fsid = (\S+)`).FindSubmatch(conf)[1])
}

func (c *cluster) binaryFSID() []byte {
	fsid, err := hex.DecodeString(strings.ReplaceAll(c.fsid(), "-", ""))
	require.NoError(c.t, err)
	return fsid
}

func (c *cluster) commandMessage(json string) *msgr.Message {
	return &msgr.Message{Type: typeCommand, Version: 1, Front: encode(uint64(0), int16(-1), uint64(0), c.binaryFSID(), uint32(1), json)}
}

// command runs a monitor command, which must succeed if it is answered at all.
func (c *cluster) command(ctx context.Context, conn *msgr.Conn, json string) ([]byte, error) {
	c.t.Helper()
	reply, err := conn.Call(ctx, c.commandMessage(json))
	if err != nil {
		return nil, err
	}
	defer reply.Release()
	require.Equal(c.t, typeCommandReply, reply.Type)
	require.Zero(c.t, int32(le.Uint32(reply.Front[18:])), "%s: %q", json, reply.Front[22:])
	return append([]byte(nil), reply.Data...), nil
}

func (c *cluster) mustCommand(conn *msgr.Conn, json string) []byte {
	c.t.Helper()
	output, err := c.command(patient(c.t), conn, json)
	require.NoError(c.t, err)
	return output
}

const statusCommand = `{"prefix": "status", "format": "json"}`

// checkStatus fails unless the text is this cluster's status.
func (c *cluster) checkStatus(text []byte) {
	c.t.Helper()
	require.Equal(c.t, c.fsid(), decode[struct{ FSID string }](c.t, text).FSID)
}
