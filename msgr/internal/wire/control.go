package wire

import "time"

// A Control is any frame but a message. It has one segment.
type Control interface {
	tag() Tag
	fields(c *codec)
}

// TagOf returns f's tag.
func TagOf(f Control) Tag { return f.tag() }

// AppendControl encodes f's segment.
func AppendControl(dst []byte, f Control) []byte {
	c := codec{b: dst}
	f.fields(&c)
	return c.b
}

// ParseControl parses the segment of a frame. As Ceph does, it ignores bytes
// after the last field that it knows. Payloads in the result alias b.
func ParseControl(tag Tag, b []byte) (Control, error) {
	f := newControl(tag)
	if f == nil {
		return nil, Malformed("%v is not a control frame", tag)
	}
	c := codec{b: b, parsing: true}
	if f.fields(&c); c.err != nil {
		return nil, Malformed("bad %v frame: %w", tag, c.err)
	}
	return f, nil
}

// A Stamp is a time that the peer echoes without reading.
type Stamp struct{ Seconds, Nanoseconds uint32 }

// StampOf returns the stamp for a time since some start.
func StampOf(d time.Duration) Stamp { return Stamp{uint32(d / time.Second), uint32(d % time.Second)} }

// Duration undoes StampOf.
func (s Stamp) Duration() time.Duration {
	return time.Duration(s.Seconds)*time.Second + time.Duration(s.Nanoseconds)
}

func (s *Stamp) fields(c *codec) {
	u32(c, &s.Seconds)
	u32(c, &s.Nanoseconds)
}

// Keepalive asks for a KeepaliveAck.
type Keepalive struct{ Stamp }

// KeepaliveAck echoes a Keepalive.
type KeepaliveAck struct{ Stamp }

// Ack acknowledges every message up to Seq.
type Ack struct{ Seq Seq }

func (f *Ack) fields(c *codec) { u64(c, &f.Seq) }
