// Cephstatus does what `ceph status` does, with no librados.
//
//	go run ./examples/cephstatus -keyring /etc/ceph/ceph.client.admin.keyring 127.0.0.1:3300
package main

import (
	"context"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"log"
	"strings"
	"syscall"
	"time"
	"unicode"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/cephx"
	"github.com/asyncmsgr/asyncmsgr/msgr/tcp"
)

// Ceph's message types.
const (
	typeMonMap    msgr.MessageType = 4
	typeGetMonMap msgr.MessageType = 5
	typeCommand   msgr.MessageType = 50
)

var le = binary.LittleEndian

func main() {
	keyring := flag.String("keyring", "", "the cephx keyring `file`, unless the cluster has no authentication")
	name := flag.String("name", "client.admin", "the `name` to authenticate as")
	log.SetFlags(0)
	if flag.Parse(); flag.NArg() != 1 {
		log.Fatal("usage: cephstatus [-keyring FILE] [-name NAME] MONITOR")
	}
	text, err := status(flag.Arg(0), *keyring, *name)
	if err != nil {
		log.Fatal("cephstatus: ", err)
	}
	fmt.Print(strings.Map(printable, text))
}

// printable keeps a monitor's text from steering the terminal.
func printable(r rune) rune {
	if r == '\n' || unicode.IsPrint(r) {
		return r
	}
	return unicode.ReplacementChar
}

func status(monitor, keyring, name string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	// A command must name its cluster, whose id follows ten bytes of lengths and
	// versions in the monitor map.
	fsids := make(chan [16]byte, 1)
	var mux msgr.Mux
	mux.HandleFunc(typeMonMap, func(_ context.Context, m *msgr.Message) error {
		if len(m.Front) >= 26 && len(fsids) == 0 {
			fsids <- [16]byte(m.Front[10:])
		}
		return nil
	})
	config := msgr.Config{Features: msgr.CephFeatures, Dispatcher: &mux, Insecure: keyring == ""}
	if keyring != "" {
		keys, err := cephx.ReadKeyring(keyring)
		if err != nil {
			return "", err
		}
		auth, err := cephx.New(name, keys)
		if err != nil {
			return "", err
		}
		config.Auth = []msgr.Auth{auth}
	}
	m, err := msgr.New(tcp.Stack{}, config)
	if err != nil {
		return "", err
	}
	defer m.Close()

	c, err := m.Connect(monitor)
	if err != nil {
		return "", err
	}
	if err := c.Ready(ctx); err != nil {
		return "", err
	}
	if err := c.Send(ctx, &msgr.Message{Type: typeGetMonMap}); err != nil {
		return "", err
	}
	select {
	case fsid := <-fsids:
		return command(ctx, c, fsid, `{"prefix": "status"}`)
	case <-ctx.Done():
		return "", errors.Join(errors.New("the monitor sent no map"), c.Err())
	}
}

func command(ctx context.Context, c *msgr.Conn, fsid [16]byte, json string) (string, error) {
	// A command and its reply start with fields that only monitors use.
	header := [18]byte{8: 0xff, 9: 0xff}
	front := le.AppendUint32(append(header[:], fsid[:]...), 1) // a list of one string
	front = append(le.AppendUint32(front, uint32(len(json))), json...)

	reply, err := c.Call(ctx, &msgr.Message{Type: typeCommand, Version: 1, Front: front})
	if err != nil {
		return "", err
	}
	defer reply.Release()
	if len(reply.Front) < len(header)+4 {
		return "", errors.New("the monitor's reply is too short")
	}
	if result := int32(le.Uint32(reply.Front[len(header):])); result < 0 {
		return "", fmt.Errorf("the monitor refused the command: %w", syscall.Errno(-result))
	}
	return string(reply.Data), nil
}
