package cephx_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/cephx"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

// Two messengers authenticate from one keyring, with no monitor.
func Example() {
	keys, err := cephx.FollowKeyring("testdata/ceph.keyring", msgr.LogTo(slog.Default()))
	check(err)
	auth, err := cephx.New("mon.", keys)
	check(err)
	server, err := msgr.New(tcp.Stack{}, msgr.Config{
		Auth: []msgr.Auth{auth},
		Authorize: func(peer msgr.Peer) error {
			if cephx.Caps(peer)["osd"] != "allow *" {
				return fmt.Errorf("%s may not use every OSD", peer.Identity)
			}
			return nil
		},
	})
	check(err)
	defer server.Close()
	addr, err := server.Listen("127.0.0.1:0")
	check(err)

	admin, err := cephx.New("client.admin", keys)
	check(err)
	client, err := msgr.New(tcp.Stack{}, msgr.Config{Auth: []msgr.Auth{admin}})
	check(err)
	defer client.Close()
	conn, err := client.Connect(addr.String())
	check(err)
	check(conn.Ready(context.Background()))
	fmt.Printf("talking to %q, encrypted: %t\n", conn.Peer().Identity, conn.Peer().Secure)
	// Output: talking to "mon.", encrypted: true
}

// A client of a Ceph cluster gets tickets from a monitor, and shows them to an OSD.
func ExampleAuth_KeepTickets() {
	ctx := context.Background()
	keys, err := cephx.ReadKeyring("/etc/ceph/ceph.client.admin.keyring")
	check(err)
	auth, err := cephx.New("client.admin", keys)
	check(err)
	m, err := msgr.New(tcp.Stack{}, msgr.Config{Features: msgr.CephFeatures, Auth: []msgr.Auth{auth}})
	check(err)
	defer m.Close()

	stop, err := auth.KeepTickets(ctx, m, "192.0.2.1,192.0.2.2,192.0.2.3")
	check(err)
	defer stop()
	osd, err := m.Connect("v2:192.0.2.7:6800/4021")
	check(err)
	check(osd.Ready(ctx))
}
