// Package wire encodes and parses Ceph's msgr2.1, and the extensions that
// asyncmsgr adds to it, as pure functions. Integers are little-endian.
package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// ErrMalformed is wrapped by every error about a peer's bytes.
var ErrMalformed = errors.New("protocol violation")

// Malformed returns an error that wraps ErrMalformed.
func Malformed(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrMalformed, fmt.Errorf(format, args...))
}

var le = binary.LittleEndian

// A codec walks the fields of a structure in either direction, so that each
// layout is written down once. After its first error, parsing reads zeros.
type codec struct {
	b       []byte // what has been encoded, or what is left to parse
	parsing bool
	err     error
}

func (c *codec) fail(format string, args ...any) {
	if c.err == nil {
		c.err = fmt.Errorf(format, args...)
	}
	c.b = nil
}

// fixed carries a field of exactly len(p) bytes.
func (c *codec) fixed(p []byte) {
	switch {
	case !c.parsing:
		c.b = append(c.b, p...)
	case len(c.b) < len(p):
		c.fail("it ends %d bytes early", len(p)-len(c.b))
		clear(p)
	default:
		c.b = c.b[copy(p, c.b):]
	}
}

func integer[T ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~int32 | ~int64](c *codec, v *T, size int) {
	var b [8]byte
	le.PutUint64(b[:], uint64(*v))
	if c.fixed(b[:size]); c.parsing {
		*v = T(le.Uint64(b[:]))
	}
}

func u8[T ~uint8](c *codec, v *T)            { integer(c, v, 1) }
func u16[T ~uint16](c *codec, v *T)          { integer(c, v, 2) }
func u32[T ~uint32 | ~int32](c *codec, v *T) { integer(c, v, 4) }
func u64[T ~uint64 | ~int64](c *codec, v *T) { integer(c, v, 8) }

func (c *codec) flag(v *bool) {
	var b uint8
	if *v {
		b = 1
	}
	if u8(c, &b); c.parsing {
		*v = b != 0
	}
}

// marker carries a byte that has only one valid value.
func (c *codec) marker(want uint8, of string) {
	got := want
	if u8(c, &got); got != want {
		c.fail("%s starts with %d, not %d", of, got, want)
	}
}

// blob carries a length and that many bytes. A parsed blob aliases the input.
func (c *codec) blob(v *[]byte) {
	n := uint32(len(*v))
	u32(c, &n)
	switch {
	case !c.parsing:
		c.b = append(c.b, *v...)
	case uint64(n) > uint64(len(c.b)):
		c.fail("a field claims %d bytes, and %d are left", n, len(c.b))
	default:
		*v, c.b = c.b[:n:n], c.b[n:]
	}
}

// maxList bounds the lists in control frames, which in practice have an entry
// or two.
const maxList = 64

func list[T any](c *codec, v *[]T, item func(*codec, *T)) {
	n := uint32(len(*v))
	if u32(c, &n); c.parsing {
		if n > maxList {
			c.fail("a list claims %d entries, and the limit is %d", n, maxList)
			return
		}
		*v = make([]T, n)
	}
	for i := range *v {
		item(c, &(*v)[i])
	}
}

// sized carries fields inside a blob. Parsing skips what follows them there.
func (c *codec) sized(fields func(*codec)) {
	inner := codec{parsing: c.parsing}
	if !c.parsing {
		fields(&inner)
	}
	if c.blob(&inner.b); c.parsing && c.err == nil {
		if fields(&inner); inner.err != nil {
			c.fail("%w", inner.err)
		}
	}
}

// versioned carries fields in Ceph's envelope for structures that may grow. All
// of ours are at version 1.
func (c *codec) versioned(fields func(*codec)) {
	version, oldest := uint8(1), uint8(1)
	u8(c, &version)
	if u8(c, &oldest); oldest > 1 {
		c.fail("a structure needs version %d of its reader", oldest)
	}
	c.sized(fields)
}
