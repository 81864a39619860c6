package wire

import (
	"bytes"
	"time"
)

// Extensions is a set of our additions to msgr2.1. One is in use when both
// Hello frames offer it. A changed extension takes a new bit.
type Extensions uint64

const (
	// ExtCalls marks requests and their answers with a Kind.
	ExtCalls Extensions = 1 << iota
	// ExtCredits adds the Credit frame, which is also the heartbeat.
	ExtCredits
	// ExtSessions adds Goodbye and FlagRedials, lets a target differ from the
	// server's own address, and makes a dialler confirm each new session.
	ExtSessions
	// ExtNoChecksum leaves out the checksums of front, middle and data.
	ExtNoChecksum
	// ExtBundles adds the Bundle frame.
	ExtBundles
	// ExtLevels gives each message a Level. It adds Room, which takes the place of Credit's
	// window, Begin and fragments, and GoingAway with KindGoingAway. It also gives calls their
	// timeouts, signals, metadata, statuses and streams.
	ExtLevels
)

const offerMagic = "asyncmsgr"

// Load is an amount of messages.
type Load struct{ Bytes, Messages uint64 }

func (l *Load) fields(c *codec) {
	u64(c, &l.Bytes)
	u64(c, &l.Messages)
}

// An Offer is what one of our messengers adds to its Hello. The handshake's
// signature covers it.
type Offer struct {
	Extensions Extensions
	// Instance is random, and differs after a restart.
	Instance uint64
	// Route is a dialler's name for a conn that is not its one shared conn to
	// the address, or zero.
	Route uint64
	// Target is the address that a dialler gave when its session began.
	Target Addr
	// Window is the most that the sender will hold for its application.
	Window Load
	// MaxMessage is the largest message that the sender takes.
	MaxMessage uint64
	// Liveness is how long the sender bears silence.
	Liveness time.Duration
}

func offer(c *codec, v **Offer) {
	if c.parsing && bytes.HasPrefix(c.b, []byte(offerMagic)) {
		*v = &Offer{}
	}
	f := *v
	if f == nil {
		return
	}
	c.fixed([]byte(offerMagic))
	c.versioned(func(c *codec) {
		u64(c, &f.Extensions)
		u64(c, &f.Instance)
		u64(c, &f.Route)
		addr(c, &f.Target)
		f.Window.fields(c)
		u64(c, &f.MaxMessage)
		u64(c, &f.Liveness)
	})
}

// Credit reports a receiver's progress since the session began.
type Credit struct {
	Ack Seq
	// Released is what the application has finished with. Answers to calls
	// need no credit, and are not counted.
	Released Load
	// WantAck asks for an acknowledgement now, and WantCredit for a report as
	// soon as there is anything to report.
	WantAck, WantCredit bool
}

// CreditSize is the size of a Credit's segment.
const CreditSize = 26

// Put encodes the frame's segment. Credits flow in the steady state, so unlike
// the other control frames they are written and read with no allocation.
func (f *Credit) Put(b *[CreditSize]byte) {
	c := codec{b: b[:0]}
	f.fields(&c)
}

// Parse undoes Put.
func (f *Credit) Parse(b []byte) error {
	c := codec{b: b, parsing: true}
	if f.fields(&c); c.err != nil {
		return Malformed("bad %v frame: %w", TagCredit, c.err)
	}
	return nil
}

func (f *Credit) fields(c *codec) {
	u64(c, &f.Ack)
	f.Released.fields(c)
	c.flag(&f.WantAck)
	c.flag(&f.WantCredit)
}

// Goodbye ends a session for good, and acknowledges what its sender received.
type Goodbye struct{ Ack Seq }

func (f *Goodbye) fields(c *codec) { u64(c, &f.Ack) }

// GoingAway says that its sender is closing, and will run no new call that is not
// nested in one that has begun. It holds until the socket ends.
type GoingAway struct{}

func (*GoingAway) fields(*codec) {}
