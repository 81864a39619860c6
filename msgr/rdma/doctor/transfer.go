package doctor

import (
	"context"
	"errors"
	"net/netip"
	"time"

	"github.com/rs/zerolog"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/ibverbs"
)

const transferTimeout = 10 * time.Second

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// transfersOn lists the transfers that ought to work on a port.
func transfersOn(d Device, p Port) (transfers []Transfer) {
	addr := p.address()
	if !p.usable() || !addr.IsValid() {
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

// try has two messengers exchange a message of each size that takes its own way
// through the stack: inline, in chunks, and by READ.
func (t Transfer) try(ctx context.Context, patience time.Duration) (err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	stack := rdma.Stack{Provider: t.Provider, Setup: t.Setup, Device: t.Device, Port: t.Port}

	server, err := msgr.New(stack, msgr.Config{Insecure: true, Logger: zerolog.Nop(), Loops: 1, HandshakeTimeout: patience, Dispatcher: msgr.DispatcherFunc(respond)})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, server.Close()) }()
	client, err := msgr.New(stack, msgr.Config{Insecure: true, Logger: zerolog.Nop(), Loops: 1, HandshakeTimeout: patience})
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
	for _, size := range []uint32{1, 20 << 10, 512 << 10} {
		if err := (probe{ReceiveOffset: 1, SendSize: size, ReceiveSize: size}).exchange(ctx, conn); err != nil {
			return err
		}
	}
	return nil
}
