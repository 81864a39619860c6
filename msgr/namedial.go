package msgr

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/eventloop"
)

// headStart is how long an address of a name has to answer before the next is
// dialled too.
const headStart = time.Second

// A nameDial dials the addresses of a host name side by side, and keeps the first
// that answers. To connect is not enough: a hung daemon's kernel still accepts.
// So each entrant is sent the banner, and wins with its first byte in return.
//
// To its owner it is an ordinary socket, which must write the banner first, and
// make its first read with ReadInto.
type nameDial struct {
	ConnectedSocket // the winner's, and until then the first entrant's

	network Network
	loop    *eventloop.Loop
	target  DialTarget
	handler SocketHandler
	banner  []byte
	// last is where the conn's session is, if it has been open.
	last netip.AddrPort
	// spread says that any address will do, so that a name's clients need not all take its first.
	spread bool

	entrants  []*entrant // that are still running
	started   int
	addresses int // how many the name has, once that is known
	tried     []netip.AddrPort
	next      *eventloop.Timer
	cause     error // of each failure so far

	// What the winner has written and read on its owner's behalf.
	written int
	early   []byte
}

func (d *nameDial) start() {
	d.next = d.loop.NewTimer(d.addEntrant)
	d.addEntrant()
	d.ConnectedSocket = d.entrants[0].stream
}

func (d *nameDial) addEntrant() {
	e, to := &entrant{dial: d}, d.target
	to.Chooser = e
	d.entrants = append(d.entrants, e)
	d.started++
	e.stream = d.network.Dial(d.loop, to, e)
}

func (d *nameDial) hasUntried() bool { return d.started < d.addresses }

// pick returns an address that no entrant has, and times the next entrant.
func (d *nameDial) pick(addrs []netip.AddrPort) netip.AddrPort {
	d.addresses = max(d.addresses, len(addrs))
	untried := slices.DeleteFunc(slices.Clone(addrs), func(a netip.AddrPort) bool { return slices.Contains(d.tried, a) })
	addr, lead := addrs[0], min(headStart, d.target.Timeout/time.Duration(len(addrs)+1))
	switch {
	case slices.Contains(untried, d.last):
		// Another address may be another process, which would reset the session.
		addr, lead = d.last, d.target.Timeout/3
	case len(untried) > 0 && d.spread:
		preferred := untried[0].Addr().Is4() // The resolver has put the better family first.
		untried = slices.DeleteFunc(untried, func(a netip.AddrPort) bool { return a.Addr().Is4() != preferred })
		addr = untried[rand.N(len(untried))]
	case len(untried) > 0:
		addr = untried[0]
	}
	d.tried = append(d.tried, addr)
	if d.hasUntried() {
		d.next.Reset(lead)
	}
	return addr
}

func (d *nameDial) lose(e *entrant, cause error) {
	e.abort()
	d.entrants = slices.DeleteFunc(d.entrants, func(other *entrant) bool { return other == e })
	switch {
	case d.cause == nil:
		d.cause = cause
	case !strings.Contains(d.cause.Error(), cause.Error()):
		d.cause = fmt.Errorf("%w; %w", d.cause, cause)
	}
	switch {
	case d.hasUntried():
		d.next.Stop()
		d.addEntrant()
	case len(d.entrants) == 0:
		d.handler.Connected(d.cause)
	}
}

func (d *nameDial) win(e *entrant, written int, early []byte) {
	d.entrants = slices.DeleteFunc(d.entrants, func(other *entrant) bool { return other == e })
	d.abortEntrants()
	e.unwritten.Reset()
	d.ConnectedSocket, d.written, d.early = e.stream, written, early
	e.stream.SetHandler(d.handler)
	d.handler.Connected(nil)
	if d.early != nil {
		d.handler.Readable()
	}
}

func (d *nameDial) abortEntrants() {
	d.next.Stop()
	for _, e := range d.entrants {
		e.abort()
	}
	d.entrants, d.early = nil, nil
}

func (d *nameDial) ReadInto(dst *chunkpool.List) error {
	if d.early == nil {
		return d.ConnectedSocket.ReadInto(dst)
	}
	dst.Append(chunkpool.Lend(d.early, nil))
	d.early = nil
	return nil
}

func (d *nameDial) Write(src *chunkpool.List) error {
	if d.written > 0 {
		src.Discard(d.written)
		d.written = 0
	}
	return d.ConnectedSocket.Write(src)
}

func (d *nameDial) Close() {
	d.abortEntrants()
	d.ConnectedSocket.Close()
}

func (d *nameDial) Abort() {
	d.abortEntrants()
	d.ConnectedSocket.Abort()
}

// An entrant is the dial of one address.
type entrant struct {
	dial      *nameDial
	stream    ConnectedSocket
	chosen    []netip.AddrPort // one for each name that the stack has asked about
	unwritten chunkpool.List   // of the banner
}

func (e *entrant) Choose(addrs []netip.AddrPort) netip.AddrPort {
	if i := slices.IndexFunc(addrs, func(a netip.AddrPort) bool { return slices.Contains(e.chosen, a) }); i >= 0 {
		return addrs[i]
	}
	addr := e.dial.pick(addrs)
	e.chosen = append(e.chosen, addr)
	return addr
}

func (e *entrant) Connected(err error) {
	switch d := e.dial; {
	case err != nil:
		d.lose(e, err)
	case len(d.entrants) == 1 && !d.hasUntried():
		d.win(e, 0, nil)
	default:
		e.unwritten.Append(chunkpool.Lend(d.banner, nil))
		e.Writable()
	}
}

func (e *entrant) Writable() {
	if e.unwritten.Len() > 0 {
		_ = e.stream.Write(&e.unwritten) // A read finds the error too.
	}
}

func (e *entrant) Readable() {
	d, first := e.dial, make([]byte, 1)
	switch _, err := e.stream.Read(first); {
	case err == nil:
		d.win(e, len(d.banner)-e.unwritten.Len(), first)
	case errors.Is(err, io.EOF):
		d.lose(e, fmt.Errorf("%v hung up without a word", e.stream.Info().Remote))
	case !errors.Is(err, ErrWouldBlock):
		d.lose(e, err)
	}
}

func (e *entrant) abort() {
	e.unwritten.Reset()
	e.stream.Abort()
}
