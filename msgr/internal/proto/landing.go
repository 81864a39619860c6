package proto

import (
	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

// This file lets a message's data arrive in memory of the application's, and gives that
// memory back early if it must.

// minLanding is the least data that a sender keeps apart from its front. A socket's first
// read brings about as much, so landing less would save no copy.
const minLanding = 64 << 10

// A Landable is a message whose data could be read straight into any place.
type Landable struct {
	Header *wire.Header
	// Before is the size of front and middle.
	Before, Data int
}

// Landable follows NeedMemory, and describes the message if [Link.Land] may take the place
// of [Link.Provide].
func (l *Link) Landable() (_ Landable, ok bool) {
	d := &l.dec
	if in := l.unprovided(); in != nil {
		before, data := int(in.Lens[0]+in.Lens[1]), int(in.Lens[2])
		return Landable{&in.Header, before, data}, l.carriesPlainFragments() && (before == 0 || data >= minLanding)
	}
	plain := d.cipher == nil && !d.preamble.Compressed
	return Landable{&d.message.Header, 0, d.bodySize}, plain && d.dataOffset == 0
}

// Land takes over a buffer for what comes before the data, and the place for the data.
func (l *Link) Land(now Time, before, place chunkpool.Buf) {
	if in := l.unprovided(); in != nil {
		in.body, in.landing = before, place
	} else {
		l.dec.provide(place)
		l.dec.landing = true
	}
	l.startPayload(now)
}

// Divert stops using any part of a place that was given to Land. Its message goes on arriving
// in memory from allocate. No [Link.Bulk] may be posted.
func (l *Link) Divert(place chunkpool.Buf, allocate func(n int) chunkpool.Buf) {
	d := &l.dec
	_, decoding := place.Find(d.body.Bytes())
	if decoding && d.landing {
		d.moveBody(allocate(d.bodySize))
		d.landing = false
	}
	for i := range l.arriving {
		in := &l.arriving[i]
		if _, ok := place.Find(in.landing.Bytes()); !ok {
			continue
		}
		before := in.body.Len()
		padding := d.padding(before, in.size)
		body := allocate(padding+in.size).Slice(padding, padding+in.size)
		copy(body.Bytes(), in.body.Bytes())
		copy(body.Bytes()[before:], in.landing.Bytes()[:max(in.filled-before, 0)])
		_, inBody := in.body.Find(d.body.Bytes())
		_, inLanding := in.landing.Find(d.body.Bytes())
		if inBody || inLanding {
			d.moveBody(body.Slice(in.filled, in.filled+d.bodySize).Share())
		}
		in.body.Release()
		in.landing.Release()
		in.body, in.landing = body, chunkpool.Buf{}
	}
}

// moveBody takes over another buffer for the payload that is being read.
func (d *decoder) moveBody(to chunkpool.Buf) {
	copy(to.Bytes(), d.body.Bytes()[:d.filled])
	d.body.Release()
	d.body = to
}
