package cephx

import (
	"crypto/rand"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"
)

// A KeyType says which cipher a key is for. The values are Ceph's.
type KeyType uint16

const (
	// KeyAES is AES-128-CBC with no authentication tag. Every Ceph reads it,
	// but a cluster made by 19.2.6, 20.2.4 or later refuses it by default.
	KeyAES KeyType = 1
	// KeyAES256K is RFC 8009's aes256-cts-hmac-sha384-192, which detects any
	// change to what it seals. Ceph has it from 19.2.6 and 20.2.4.
	KeyAES256K KeyType = 2
)

// String returns Ceph's name for the type, such as "aes256k".
func (t KeyType) String() string {
	if s, known := suites[t]; known {
		return s.name
	}
	return fmt.Sprintf("type %d", uint16(t))
}

func (t KeyType) check() error {
	if _, known := suites[t]; !known {
		return fmt.Errorf("%w: it is %v, and this version has %v and %v", ErrKeyType, t, KeyAES, KeyAES256K)
	}
	return nil
}

// A Key is a cephx secret. The zero Key is no key.
type Key struct {
	kind KeyType
	// fmt reaches into unexported fields, but does not follow this pointer.
	secret               *string
	seconds, nanoseconds uint32 // when it was made
}

// GenerateKey returns a new random key of type [KeyAES256K]. For a Ceph that is
// too old for that, give [KeyAES] to [NewKey].
func GenerateKey() Key { return generate(KeyAES256K) }

// NewKey returns a new random key of the given type.
func NewKey(kind KeyType) (Key, error) {
	if err := kind.check(); err != nil {
		return Key{}, err
	}
	return generate(kind), nil
}

func generate(kind KeyType) Key {
	secret, now := string(randomBytes(suites[kind].keySize)), time.Now()
	return Key{kind, &secret, uint32(now.Unix()), uint32(now.Nanosecond())}
}

// ParseKey reads a key as a keyring spells it, and as `ceph auth get-key` prints
// it: 40 or 60 characters of base64. An unknown type is [ErrKeyType].
func ParseKey(text string) (Key, error) {
	key, err := parseAnyKey(text)
	if err != nil {
		return Key{}, err
	}
	if err := key.kind.check(); err != nil {
		return Key{}, err
	}
	return key, nil
}

// parseAnyKey also takes a well-formed key of a type that we cannot use.
func parseAnyKey(text string) (Key, error) {
	raw, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.TrimSpace(text), "="))
	if err != nil {
		return Key{}, fmt.Errorf("the key is not base64: %w", err)
	}
	r := reader{rest: raw}
	key := r.key()
	if err := r.end(); err != nil {
		return Key{}, fmt.Errorf("not a cephx key, which has 40 characters and starts with AQ, or has 60 and starts with Ag: %w", err)
	}
	return key, nil
}

// Type returns the key's type. One from a keyring may be of a type that this
// version cannot use.
func (k Key) Type() KeyType { return k.kind }

// Reveal returns the key as a keyring spells it.
func (k Key) Reveal() string {
	if k.IsZero() {
		return ""
	}
	return base64.StdEncoding.EncodeToString(writer{}.key(k))
}

// IsZero reports whether k is no key.
func (k Key) IsZero() bool { return k.secret == nil }

// Equal reports, in constant time, whether two keys hold the same secret, of the
// same type.
func (k Key) Equal(other Key) bool {
	return subtle.ConstantTimeCompare(k.bytes(), other.bytes()) == 1 && k.kind == other.kind
}

// Format prints "[redacted]", whatever the verb.
func (Key) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, "[redacted]") }

func (k Key) bytes() []byte {
	if k.IsZero() {
		return nil
	}
	return []byte(*k.secret)
}

// sealMarker starts all that is sealed. For KeyAES it is the only sign that the
// key was the right one.
const sealMarker = "\x01\x55\xaa\x26\x88\xad\x9c\x00\xff"

var errSeal = errors.New("it is sealed with another key")

// seal encrypts plain. The key's type must be a known one.
func (k Key) seal(purpose usage, plain []byte) []byte {
	return suites[k.kind].encrypt(k.bytes(), purpose, append([]byte(sealMarker), plain...))
}

// open undoes seal. Bad padding and a bad marker take the same time and give the
// same error, because telling them apart would let a peer decrypt.
func (k Key) open(purpose usage, sealed []byte) ([]byte, error) {
	if err := k.kind.check(); err != nil {
		return nil, err
	}
	text, good := suites[k.kind].decrypt(k.bytes(), purpose, sealed)
	n := min(len(text), len(sealMarker))
	if good&subtle.ConstantTimeCompare(text[:n], []byte(sealMarker)) != 1 {
		return nil, errSeal
	}
	return text[n:], nil
}

func randomBytes(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.Read(b) // It never fails.
	return b
}

// randomNonce is never zero, which Ceph takes for no challenge at all.
func randomNonce() uint64 { return max(le.Uint64(randomBytes(8)), 1) }
