package doctor

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/ibverbs"
)

const transferTimeout = 10 * time.Second

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// transfersOn lists the transfers that ought to work on a port.
func transfersOn(d Device, p Port) (transfers []Transfer) {
	addr := p.address()
	if p.State != string(ibverbs.PortActive) || !addr.IsValid() {
		return nil
	}
	add := func(setup rdma.Setup) {
		transfers = append(transfers, Transfer{Provider: rdma.Verbs, Setup: setup, Device: d.Name, Port: p.Number, Addr: addr})
	}
	if p.Fabric != string(ibverbs.IWARP) {
		add(rdma.SetupTCP)
	}
	if p.Fabric != string(ibverbs.InfiniBand) {
		add(rdma.SetupCM)
	}
	return transfers
}

// address returns an IP address by which to set up a transfer on p, if there is
// one.
func (p Port) address() netip.Addr {
	if p.Fabric == string(ibverbs.InfiniBand) {
		return loopback // It carries only the set-up.
	}
	for _, g := range p.GIDs {
		candidates := []netip.Addr{g.Addr}
		if p.Fabric == string(ibverbs.IWARP) {
			candidates = interfaceAddrs(g.Interface) // Its GID is a MAC address.
		}
		for _, addr := range candidates {
			if !addr.IsLinkLocalUnicast() {
				return addr
			}
		}
	}
	return netip.Addr{}
}

func interfaceAddrs(name string) (addrs []netip.Addr) {
	link, err := net.InterfaceByName(name)
	if err != nil {
		return nil
	}
	listed, _ := link.Addrs() // With no answer, the port is reported as having none.
	for _, addr := range listed {
		if prefix, err := netip.ParsePrefix(addr.String()); err == nil {
			addrs = append(addrs, prefix.Addr())
		}
	}
	return addrs
}

// try has two messengers exchange a message of each size that takes its own way
// through the stack: inline, in chunks, and by READ.
func (t Transfer) try(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, transferTimeout)
	defer cancel()
	stack := rdma.Stack{Provider: t.Provider, Setup: t.Setup, Device: t.Device, Port: t.Port}

	server, err := msgr.New(stack, msgr.Config{Loops: 1, Dispatcher: msgr.DispatcherFunc(echo)})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, server.Close()) }()
	client, err := msgr.New(stack, msgr.Config{Loops: 1})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, client.Close()) }()

	addr, err := server.Listen(netip.AddrPortFrom(t.Addr, 0).String())
	if err != nil {
		return err
	}
	conn, err := client.Connect(addr.String())
	if err != nil {
		return err
	}
	for _, size := range []int{1, 20 << 10, 512 << 10} {
		data := make([]byte, size)
		rand.Read(data)
		reply, err := conn.Call(ctx, &msgr.Message{Data: data})
		if err != nil {
			return err
		}
		intact := bytes.Equal(reply.Data, data)
		reply.Release()
		if !intact {
			return fmt.Errorf("a message of %d bytes came back changed", size)
		}
	}
	return nil
}

func echo(ctx context.Context, m *msgr.Message) error {
	return m.Reply(ctx, &msgr.Message{Data: m.Data})
}
