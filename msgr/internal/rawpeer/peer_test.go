package rawpeer

import (
	"net/netip"
	"slices"
	"testing/synctest"
	"time"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/sim"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

const victimAddr = "127.0.0.1:6800"

// A peer is a socket that sends what it is told to, and drops all that it receives.
type peer struct {
	loop   *eventloop.Loop
	socket msgr.ConnectedSocket
	unsent chunkpool.List
	seq    wire.Seq
	asCeph bool
}

func (p *peer) Connected(error) {}
func (p *peer) Writable()       { _ = p.socket.Write(&p.unsent) } // The victim may have hung up.

func (p *peer) Readable() {
	var got chunkpool.List
	if p.socket.ReadInto(&got) == nil {
		got.Reset()
	}
}

// do runs fn on the loop, and waits until the victim has dealt with what it did.
func (p *peer) do(fn func()) {
	p.loop.Post(fn)
	synctest.Wait()
}

func (p *peer) send(frames ...[]byte) {
	p.do(func() {
		p.unsent.Append(chunkpool.Lend(slices.Concat(frames...), nil))
		p.Writable()
	})
}

// open opens a lossy session, and gives the victim all the room that it could want.
func (p *peer) open(asCeph bool) {
	target := wire.Addr{Type: wire.AddrMsgr2, Endpoint: netip.MustParseAddrPort(victimAddr)}
	var offer *wire.Offer
	if p.asCeph = asCeph; !asCeph {
		offer = &wire.Offer{Version: wire.OurVersion, Instance: 1, Target: target, MaxMessage: 1 << 30, MaxBundled: wire.MaxBundled, Liveness: time.Minute}
	}
	p.send(wire.Banner{Supported: wire.BannerRevision1}.Append(nil), sim.Control(&wire.Hello{Type: 8, Peer: target, Offer: offer}),
		sim.Control(&wire.AuthRequest{Method: 1, Modes: []wire.Mode{wire.ModeCRC}}), sim.Control(&wire.AuthSignature{}),
		sim.Control(&wire.ClientIdent{Target: target, Ident: wire.Ident{Addrs: []wire.Addr{{Type: wire.AddrAny}}, Flags: wire.FlagLossy}}))
	p.send(sim.Control(&wire.Keepalive{}))
	p.note(wire.Note{Op: wire.OpEcho, Bytes: 1}) // A short round trip lets data land in a stream's reader.
	for level := range wire.Levels {
		p.note(wire.Note{Op: wire.OpGrant, Level: level, Bytes: 1 << 30, Messages: 1 << 20})
	}
}

// note sends a note, unless the peer plays Ceph.
func (p *peer) note(n wire.Note) {
	if !p.asCeph {
		p.send(sim.Notes(n))
	}
}

// fragments returns a Begin, a fragment with all before the data, and the rest.
func fragments(h wire.Header, payload sim.Payload) (start, last []byte) {
	start = sim.Begin(h, payload.Lens())
	part := wire.TransferOf(&h).Fragment()
	before, rest := slices.Concat(payload[0], payload[1]), payload[2]
	if len(rest) == 0 {
		before, rest = nil, before
	}
	if len(before) > 0 {
		start = append(start, sim.Message(part, sim.Payload{2: before})...)
	}
	part.Seq = h.Seq
	return start, sim.Message(part, sim.Payload{2: rest})
}
