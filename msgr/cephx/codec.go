package cephx

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"
)

var le = binary.LittleEndian

// A writer builds a payload in Ceph's encoding.
type writer []byte

func (w writer) u8(v uint8) writer   { return append(w, v) }
func (w writer) u16(v uint16) writer { return le.AppendUint16(w, v) }
func (w writer) u32(v uint32) writer { return le.AppendUint32(w, v) }
func (w writer) u64(v uint64) writer { return le.AppendUint64(w, v) }

func (w writer) blob(b []byte) writer { return append(w.u32(uint32(len(b))), b...) }

func (w writer) sealed(k Key, purpose usage, plain []byte) writer {
	return w.blob(k.seal(purpose, plain))
}

func (w writer) duration(d time.Duration) writer {
	return w.u32(uint32(d / time.Second)).u32(uint32(d % time.Second))
}

func (w writer) key(k Key) writer {
	return append(w.u16(uint16(k.kind)).u32(k.seconds).u32(k.nanoseconds).u16(uint16(len(*k.secret))), *k.secret...)
}

func (w writer) name(n entityName) writer { return w.u32(uint32(n.service)).blob([]byte(n.id)) }

// A reader takes a payload apart. After the first error it returns zeros, so a
// parser need only check once, at the end.
type reader struct {
	rest []byte
	err  error
}

func (r *reader) fail(err error) {
	if r.err == nil && err != nil {
		r.rest, r.err = nil, err
	}
}

// end returns the first error, and makes one of unread bytes.
func (r *reader) end() error {
	if len(r.rest) > 0 {
		r.fail(errors.New("it is too long"))
	}
	return r.err
}

func (r *reader) take(n uint32) []byte {
	if int(n) > len(r.rest) {
		r.fail(io.ErrUnexpectedEOF)
		return nil
	}
	b := r.rest[:n]
	r.rest = r.rest[n:]
	return b
}

func (r *reader) integer(size uint32) uint64 {
	var b [8]byte
	copy(b[:], r.take(size))
	return le.Uint64(b[:])
}

func (r *reader) u8() uint8    { return uint8(r.integer(1)) }
func (r *reader) u16() uint16  { return uint16(r.integer(2)) }
func (r *reader) u32() uint32  { return uint32(r.integer(4)) }
func (r *reader) u64() uint64  { return r.integer(8) }
func (r *reader) blob() []byte { return r.take(r.u32()) }

// version skips a structure's version. Later ones only add fields at the end.
func (r *reader) version() { r.u8() }

// sealed has parse read the inside of a sealed blob. Parse must read all of it:
// if blocks could be added unnoticed, the padding check would be an oracle.
func (r *reader) sealed(k Key, purpose usage, parse func(*reader)) {
	r.open(k, purpose, r.blob(), parse)
}

func (r *reader) open(k Key, purpose usage, sealed []byte, parse func(*reader)) {
	if r.err != nil {
		return
	}
	plain, err := k.open(purpose, sealed)
	inside := reader{plain, err}
	parse(&inside)
	r.fail(inside.end())
}

func (r *reader) duration() time.Duration {
	return time.Duration(r.u32())*time.Second + time.Duration(r.u32())
}

// key takes a key of any type. An unknown one is an error only for whoever uses it.
func (r *reader) key() Key {
	kind, seconds, nanoseconds := KeyType(r.u16()), r.u32(), r.u32()
	secret := string(r.take(uint32(r.u16())))
	if s, known := suites[kind]; known && len(secret) != s.keySize {
		r.fail(fmt.Errorf("its type is %v, and it has %d bytes in place of %d", kind, len(secret), s.keySize))
	}
	if r.err != nil {
		return Key{}
	}
	return Key{kind, &secret, seconds, nanoseconds}
}

func (r *reader) name() entityName {
	n := entityName{service(r.u32()), string(r.blob())}
	r.fail(n.check())
	return n
}
