package rawpeer

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"testing/synctest"
	"time"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr"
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
	p.send(wire.Banner{Supported: wire.BannerRevision1}.Append(nil), control(&wire.Hello{Type: 8, Peer: target, Offer: offer}),
		control(&wire.AuthRequest{Method: 1, Modes: []wire.Mode{wire.ModeCRC}}), control(&wire.AuthSignature{}),
		control(&wire.ClientIdent{Target: target, Ident: wire.Ident{Addrs: []wire.Addr{{Type: wire.AddrAny}}, Flags: wire.FlagLossy}}))
	p.send(control(&wire.Keepalive{}))
	p.note(wire.Note{Op: wire.OpEcho, Bytes: 1}) // A short round trip lets data land in a stream's reader.
	for level := range wire.Levels {
		p.note(wire.Note{Op: wire.OpGrant, Level: level, Bytes: 1 << 30, Messages: 1 << 20})
	}
}

// note sends a note, unless the peer plays Ceph.
func (p *peer) note(n wire.Note) {
	if !p.asCeph {
		p.send(frame(wire.TagNotes, n.Append(nil), segments{}))
	}
}

// segments are a message's front, middle and data.
type segments [wire.MaxSegments - 1][]byte

func (s segments) lens() wire.Lens {
	return wire.Lens{uint32(len(s[0])), uint32(len(s[1])), uint32(len(s[2]))}
}

func (s segments) size() int { return len(s[0]) + len(s[1]) + len(s[2]) }

func appendSum(dst, b []byte) []byte {
	return binary.LittleEndian.AppendUint32(dst, uint32(wire.Sum(b)))
}

func frame(tag wire.Tag, first []byte, payload segments) []byte {
	b, lens := make([]byte, wire.PreambleSize), payload.lens()
	(&wire.Preamble{Tag: tag, Lens: [...]uint32{uint32(len(first)), lens[0], lens[1], lens[2]}}).Put(b)
	b = appendSum(append(b, first...), first)
	if payload.size() == 0 {
		return b
	}
	b = append(slices.Concat(b, payload[0], payload[1], payload[2]), wire.StatusComplete)
	used := len(payload)
	for len(payload[used-1]) == 0 {
		used--
	}
	for _, segment := range payload[:used] {
		b = appendSum(b, segment)
	}
	return append(b, make([]byte, (len(payload)-used)*wire.ChecksumSize)...)
}

func control(f wire.Control) []byte {
	return frame(wire.TagOf(f), wire.AppendControl(nil, f), segments{})
}

func message(h wire.Header, payload segments) []byte {
	header := make([]byte, wire.HeaderSize)
	h.Put(header)
	return frame(wire.TagMessage, header, payload)
}

func bundle(h wire.Header, payload segments) []byte {
	var r [wire.RecordHeaderSize]byte
	wire.PutRecord(&r, &h, new(payload.lens()))
	return frame(wire.TagBundle, slices.Concat(wire.StartBundle(nil, h.Seq, 0), r[:], payload[0], payload[1], payload[2]), segments{})
}

// fragments returns a Begin, a fragment with all before the data, and the rest.
func fragments(h wire.Header, payload segments) (start, last []byte) {
	start = frame(wire.TagBegin, (&wire.Begin{Header: h, Lens: payload.lens()}).Append(nil), segments{})
	part := wire.TransferOf(&h).Fragment()
	before, rest := slices.Concat(payload[0], payload[1]), payload[2]
	if len(rest) == 0 {
		before, rest = nil, before
	}
	if len(before) > 0 {
		start = append(start, message(part, segments{2: before})...)
	}
	part.Seq = h.Seq
	return start, message(part, segments{2: rest})
}
