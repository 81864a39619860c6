package wire

import (
	"bytes"
	"time"
)

// A Version numbers our dialect of msgr2.1. Two messengers talk only if theirs are the same.
type Version uint8

// OurVersion is the one that this package encodes.
const OurVersion Version = 2

// offerMagic is followed by the version, and then by the fields of that version. In version 1
// it had no hyphen, which is what keeps that version from reading a later offer as damage.
const (
	offerMagic    = "async-msgr"
	version1Magic = "asyncmsgr"
)

// An Offer is what one of our messengers adds to its Hello. The handshake's
// signature covers it.
type Offer struct {
	// Version is all that is known of an offer that is not of OurVersion.
	Version Version
	// Instance is random, and differs after a restart.
	Instance uint64
	// Route is a dialler's name for a conn that is not its one shared conn to
	// the address, or zero.
	Route uint64
	// Target is the address that a dialler gave when its session began.
	Target Addr
	// MaxMessage is the largest message that the sender takes, and MaxBundled the largest
	// that it takes in a bundle.
	MaxMessage uint64
	MaxBundled uint16
	// Liveness is how long the sender bears silence.
	Liveness time.Duration
	// NoChecksum, if both ends set it, leaves out the checksums of front, middle and data.
	NoChecksum bool
}

func offer(c *codec, v **Offer) {
	switch {
	case c.parsing && bytes.HasPrefix(c.b, []byte(version1Magic)):
		*v = &Offer{Version: 1}
		return
	case c.parsing && bytes.HasPrefix(c.b, []byte(offerMagic)):
		*v = &Offer{}
	case *v == nil:
		return
	}
	f := *v
	c.fixed([]byte(offerMagic))
	if u8(c, &f.Version); f.Version != OurVersion {
		return
	}
	u64(c, &f.Instance)
	u64(c, &f.Route)
	addr(c, &f.Target)
	u64(c, &f.MaxMessage)
	u16(c, &f.MaxBundled)
	u64(c, &f.Liveness)
	c.flag(&f.NoChecksum)
}

// Goodbye ends a session for good, and acknowledges what its sender received.
type Goodbye struct{ Ack Seq }

func (f *Goodbye) fields(c *codec) { u64(c, &f.Ack) }

// GoingAway says that its sender is closing, and will run no new call that is not
// nested in one that has begun. It holds until the socket ends.
type GoingAway struct {
	// Vacated says that the sender has closed its listeners too, so that a new dial can reach
	// only its successor.
	Vacated bool
}

func (f *GoingAway) fields(c *codec) { c.flag(&f.Vacated) }
