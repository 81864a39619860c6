package interop

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/cephx"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

// startPool starts osd.0, makes a pool named "pool" on it, and returns its address.
func (c *cluster) startPool(monitor *msgr.Conn) string {
	c.startOSD()
	c.mustCommand(monitor, `{"prefix": "osd pool create", "pool": "pool", "pg_num": 1}`)
	c.tool("rados", "--pool", "pool", "put", "first", "/dev/null") // It waits until the pool is active.

	var dump struct {
		OSDs []struct {
			Addrs struct {
				Addrvec []struct {
					Addr  string
					Nonce uint32
				}
			} `json:"public_addrs"`
		}
	}
	require.NoError(c.t, json.Unmarshal(c.mustCommand(monitor, `{"prefix": "osd dump", "format": "json"}`), &dump))
	addr := dump.OSDs[0].Addrs.Addrvec[0]
	return fmt.Sprintf("v2:%s/%d", addr.Addr, addr.Nonce)
}

// writeObject replaces an object, by the one operation of RADOS that these tests know.
func (c *cluster) writeObject(monitor, osd *msgr.Conn, object string, data []byte) {
	t := c.t
	place := decode[struct {
		Epoch   uint32
		PGID    string
		RawPGID string `json:"raw_pgid"`
	}](t, c.mustCommand(monitor, fmt.Sprintf(`{"prefix": "osd map", "pool": "pool", "object": %q, "format": "json"}`, object)))
	var pool int64
	var group, hash uint32
	_, err := fmt.Sscanf(place.PGID+" "+place.RawPGID, "%d.%x %d.%x", &pool, &group, &pool, &hash)
	require.NoError(t, err)

	const writeOnDisk, writeFull, head = uint32(0x24), uint16(0x2202), int64(-2)
	now := time.Now()
	front := encode(
		versioned(1, 1, uint8(1), pool, group, int32(-1), int8(-1)), hash, place.Epoch, writeOnDisk,
		versioned(2, 2, msgr.EntityClient, monitor.Peer().GlobalID, now.UnixNano(), int32(0)), // the request's id
		[24]byte{}, uint32(0), uint32(now.Unix()), uint32(0), // no trace; the incarnation; the time
		versioned(6, 3, pool, int32(-1), "", "", int64(-1)), object,
		uint16(1), writeFull, uint32(0), uint64(0), uint64(len(data)), [12]byte{}, uint32(len(data)),
		head, uint64(0), uint32(0), int32(0), msgr.CephFeatures, // no snapshots; the first attempt
	)
	reply, err := osd.Call(patient(t), &msgr.Message{Type: typeOSDOp, Version: 8, CompatVersion: 3, Front: front, Data: data})
	require.NoError(t, err)
	defer reply.Release()
	require.Equal(t, typeOSDOpReply, reply.Type)
	require.Zero(t, int32(le.Uint32(reply.Front[4+len(object)+17+8:])), "the OSD's result")
}

func (c *cluster) writeAndReadBack(monitor, osd *msgr.Conn, object string) {
	data := make([]byte, 4<<20)
	_, _ = rand.Read(data)
	c.writeObject(monitor, osd, object, data)
	require.True(c.t, bytes.Equal(data, c.tool("rados", "--pool", "pool", "get", object, "-")), "rados get %s", object)
}

func TestOSDWithNoAuthentication(t *testing.T) {
	needCeph(t)
	c := startCluster(t, "none")
	m := newMessenger(t, tcp.Stack{}, msgr.Config{})
	monitor := connect(t, m, c.monitor)
	addr := c.startPool(monitor)
	c.writeAndReadBack(monitor, connect(t, m, addr), "open")

	withNoNonce, _, _ := strings.Cut(addr, "/")
	output, err := exec.CommandContext(patient(t), build(t, "cmd/msgrctl"), "ping", withNoNonce).CombinedOutput()
	require.Error(t, err)
	require.Contains(t, string(output), "nonce included")
}

func TestOSDWithTicketsThatAreRenewed(t *testing.T) {
	needCeph(t)
	const validity = 20 * time.Second
	c := startCluster(t, "cephx", fmt.Sprint("auth_service_ticket_ttl = ", validity.Seconds()))
	auth := newCephx(t, "client.admin", c.path("keyring"))
	m := newMessenger(t, tcp.Stack{}, msgr.Config{Auth: []msgr.Auth{auth}})
	stop, err := auth.KeepTickets(patient(t), m, c.monitor)
	require.NoError(t, err)
	defer stop()
	id := auth.GlobalID()
	monitor := connect(t, m, c.monitor)
	require.NoError(t, monitor.Ready(patient(t)))
	unkept := newMessenger(t, tcp.Stack{}, msgr.Config{Auth: c.admin()})
	require.NoError(t, connect(t, unkept, c.monitor).Ready(patient(t)))
	expiry := time.After(validity)

	addr := c.startPool(monitor)
	for mode, object := range map[msgr.Mode]string{msgr.ModeCRC: "crc", msgr.ModeSecure: "secure"} {
		osd := connect(t, newMessenger(t, tcp.Stack{}, msgr.Config{Auth: []msgr.Auth{auth}, Mode: mode}), addr)
		c.writeAndReadBack(monitor, osd, object)
		require.Equal(t, mode == msgr.ModeSecure, osd.Peer().Secure)
	}
	output := run(t, build(t, "cmd/msgrctl"), "ping", addr, "-c1", "--keyring", c.path("keyring"), "--monitor", c.monitor)
	require.Contains(t, string(output), "osd.0 at "+addr)

	<-expiry
	require.ErrorIs(t, connect(t, unkept, addr).Ready(patient(t)), cephx.ErrNoTicket)
	c.writeAndReadBack(monitor, connect(t, m, addr), "renewed")
	require.Equal(t, id, auth.GlobalID())
	require.NoError(t, monitor.Err(), "renewals leave other conns to the monitor alone")
}
