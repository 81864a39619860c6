package main

import (
	"context"
	"net"
	"net/netip"
	"slices"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/frame"
)

// A peer has what the systems here, and their clients, have in common.
type peer struct {
	name     string
	checksum bool
}

func (p peer) Describe(r *bench.Result) {
	r.System, r.Stack = p.name, "tcp"
	if !p.checksum {
		r.AddOption(bench.OptionNoChecksum)
	}
}

func (peer) DialCaller(context.Context, string) (bench.Caller, error) { return nil, bench.ErrNoCalls }

// answer checks a request whose payload may be in pieces, and returns its reply.
// The pieces are joined only if they are to be verified.
func answer(responder *bench.Responder, header frame.Header, pieces ...[]byte) (uint64, error) {
	tag := bench.Tag(header.Tag)
	var payload []byte
	if tag.IsChecked() {
		payload = slices.Concat(pieces...)
	}
	return uint64(responder.Answer(tag, payload)), header.Check(pieces...)
}

func addrOf(listener net.Listener) netip.AddrPort { return listener.Addr().(*net.TCPAddr).AddrPort() }
