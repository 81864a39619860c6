package interop

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/cephx"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

// addrvec is a daemon's addresses, as Ceph's commands print them.
type addrvec struct {
	Addrvec []struct {
		Addr  string
		Nonce uint32
	}
}

func (v addrvec) String() string {
	return fmt.Sprintf("v2:%s/%d", v.Addrvec[0].Addr, v.Addrvec[0].Nonce)
}

// osdAddrs are where an OSD serves clients, and other OSDs.
type osdAddrs struct{ public, cluster string }

// startPool starts osd.0, and makes a pool named "pool" on it.
func (c *cluster) startPool(monitor *msgr.Conn) osdAddrs {
	c.startOSD()
	c.mustCommand(monitor, `{"prefix": "osd pool create", "pool": "pool", "pg_num": 1}`)
	c.tool("rados", "--pool", "pool", "put", "first", "/dev/null") // It waits until the pool is active.

	osd := decode[struct {
		OSDs []struct {
			Public  addrvec `json:"public_addrs"`
			Cluster addrvec `json:"cluster_addrs"`
		}
	}](c.t, c.mustCommand(monitor, `{"prefix": "osd dump", "format": "json"}`)).OSDs[0]
	return osdAddrs{osd.Public.String(), osd.Cluster.String()}
}

// startMDS returns the address of an active MDS.
func (c *cluster) startMDS(monitor *msgr.Conn) (addr string) {
	c.start(func() bool {
		for _, fs := range decode[struct {
			Filesystems []struct {
				MDSMap struct {
					Info map[string]struct {
						State string
						Addrs addrvec
					}
				}
			}
		}](c.t, c.mustCommand(monitor, `{"prefix": "fs dump", "format": "json"}`)).Filesystems {
			for _, mds := range fs.MDSMap.Info {
				if mds.State == "up:active" {
					addr = mds.Addrs.String()
				}
			}
		}
		return addr != ""
	}, "ceph-mds", c.dir)
	return addr
}

// A place is an object in the pool, as of one OSD map. Its methods are the two
// operations of RADOS that these tests know.
type place struct {
	object             string
	pool               int64
	group, hash, epoch uint32
}

func (c *cluster) locate(monitor *msgr.Conn, object string) place {
	found := decode[struct {
		Epoch   uint32
		PGID    string
		RawPGID string `json:"raw_pgid"`
	}](c.t, c.mustCommand(monitor, fmt.Sprintf(`{"prefix": "osd map", "pool": "pool", "object": %q, "format": "json"}`, object)))
	p := place{object: object, epoch: found.Epoch}
	_, err := fmt.Sscanf(found.PGID+" "+found.RawPGID, "%d.%x %d.%x", &p.pool, &p.group, &p.pool, &p.hash)
	require.NoError(c.t, err)
	return p
}

func (p place) write(ctx context.Context, osd *msgr.Conn, data []byte) error {
	const writeFull = uint16(0x2202)
	return p.operate(ctx, osd, encode(writeFull, uint32(0), uint64(0), uint64(len(data)), [12]byte{}), data)
}

// call runs a method of one of the OSD's classes.
func (p place) call(ctx context.Context, osd *msgr.Conn, class, method string, input []byte) error {
	const call = uint16(0x1401)
	op := encode(call, uint32(0), uint8(len(class)), uint8(len(method)), uint8(0), uint32(len(input)), [21]byte{})
	return p.operate(ctx, osd, op, append([]byte(class+method), input...))
}

// lastRequest numbers operations, so that the OSD takes none for a repeat.
var lastRequest atomic.Uint64

// operate returns the OSD's result as an errno.
func (p place) operate(ctx context.Context, osd *msgr.Conn, op, data []byte) error {
	const writeOnDisk, head = uint32(0x24), int64(-2)
	front := encode(
		versioned(1, 1, uint8(1), p.pool, p.group, int32(-1), int8(-1)), p.hash, p.epoch, writeOnDisk,
		versioned(2, 2, msgr.EntityClient, uint64(1), lastRequest.Add(1), int32(0)), // the request's id
		[24]byte{}, uint32(0), uint32(time.Now().Unix()), uint32(0), // no trace; the incarnation; the time
		versioned(6, 3, p.pool, int32(-1), "", "", int64(-1)), p.object,
		uint16(1), op, uint32(len(data)),
		head, uint64(0), uint32(0), int32(0), msgr.CephFeatures, // no snapshots; the first attempt
	)
	reply, err := osd.Call(ctx, &msgr.Message{Type: typeOSDOp, Version: 8, CompatVersion: 3, Front: front, Data: data})
	if err != nil {
		return err
	}
	defer reply.Release()
	if reply.Type != typeOSDOpReply {
		return fmt.Errorf("the reply has type %d", reply.Type)
	}
	if result := int32(le.Uint32(reply.Front[4+len(p.object)+17+8:])); result != 0 {
		return syscall.Errno(-result)
	}
	return nil
}

func (c *cluster) writeObject(monitor, osd *msgr.Conn, object string, data []byte) {
	c.t.Helper()
	require.NoError(c.t, c.locate(monitor, object).write(patient(c.t), osd, data))
}

func (c *cluster) writeAndReadBack(monitor, osd *msgr.Conn, object string) {
	data := make([]byte, 4<<20)
	_, _ = rand.Read(data)
	c.writeObject(monitor, osd, object, data)
	require.True(c.t, bytes.Equal(data, c.tool("rados", "--pool", "pool", "get", object, "-")), "rados get %s", object)
}

func TestOSDWithNoAuthenticationAndNoChecksums(t *testing.T) {
	needCeph(t)
	c := startCluster(t, "none", "ms_crc_data = false")
	if hasVersion(t, "18.2.0") { // Ceph 16 applies the option only to msgr1.
		err := connect(t, newMessenger(t, tcp.Stack{}, msgr.Config{}), c.monitor).Ready(patient(t))
		require.ErrorIs(t, err, msgr.ErrIncompatible)
		require.ErrorContains(t, err, "ms_crc_data=false")
	}

	m := newMessenger(t, tcp.Stack{}, msgr.Config{NoChecksum: true})
	monitor := connect(t, m, c.monitor)
	addr := c.startPool(monitor).public
	c.writeAndReadBack(monitor, connect(t, m, addr), "open")

	msgrctl := build(t, "cmd/msgrctl")
	run(t, msgrctl, "ping", "-c1", addr)
	withNoNonce, _, _ := strings.Cut(addr, "/")
	output, err := exec.CommandContext(patient(t), msgrctl, "ping", withNoNonce).CombinedOutput()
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

	addr := c.startPool(monitor).public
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
